"""Runs real PostgreSQL, PgBouncer, MariaDB, Redis and MinIO servers on loopback, and wraps a SQLite file."""

import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import tempfile
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import quote
from urllib.request import urlopen

import psycopg
import pymysql
import redis

from tests.support.certificates import Authority
from tests.support.ports import free_port
from tests.support.waiting import until

PASSWORD = "pass word:'é-for-tests"
S3_LOGIN = {"access_key": "reach-tests", "secret_key": "a-secret-key-for-tests"}
_START_S = 120
# PostgreSQL refuses to run as root.
_AS_NOBODY = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}


def _program(name):
    folders = [os.environ["PATH"], "/usr/sbin", *sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")))[::-1]]
    found = shutil.which(name, path=os.pathsep.join(folders))
    assert found, f"{name} is not installed; see scripts/packages"
    return found


class _Server:
    """A server process that is ready inside `with`.

    It can also speak TLS, as `localhost`, with a certificate that `ca` signed.
    """

    stop_signal = signal.SIGKILL
    env = {}
    within = None

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="reach-database-", dir=self.within))
        self.port, self.process = free_port(), None
        try:
            authority = Authority(self.folder)
            self.ca, self.tls = authority.path, authority.issue("localhost")
            os.chmod(self.tls["key"], 0o600)
            for path in [self.folder, *self.folder.iterdir()] if _AS_NOBODY else []:
                os.chown(path, _AS_NOBODY["user"], _AS_NOBODY["group"])
            self.process = self._spawn(self.command())
            until(self._is_ready, _START_S)
            self.prepare()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        if self.process:
            self.process.send_signal(self.stop_signal)
            self.process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _spawn(self, command, who=_AS_NOBODY):
        with (self.folder / "log").open("a") as log:
            return subprocess.Popen(command, stdout=log, stderr=log, cwd=self.folder, env=os.environ | self.env, **who)

    def _run(self, *command):
        assert self._spawn(command).wait(_START_S) == 0, (self.folder / "log").read_text()

    def _is_ready(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        with suppress(OSError, psycopg.OperationalError, pymysql.OperationalError, redis.ConnectionError):
            self.ping()
            return True
        return False

    def prepare(self):
        pass


class Sqlite:
    """A SQLite file with the same interface as the SQL servers."""

    dialect = "sqlite"

    def __init__(self, folder):
        self.folder, self.path = folder, folder / "shop.db"
        self.settings = {"sqlite": str(self.path)}

    def sql(self, statement):
        with closing(sqlite3.connect(self.path, timeout=30)) as connection, connection:
            return connection.execute(statement).fetchall()


class _SqlServer(_Server):
    """A SQL server with two accounts: `owner` may do anything, and `reader` has no rights until it is granted some."""

    @property
    def place(self):
        return {"host": "127.0.0.1", "port": self.port, "database": "shop", "user": "owner", "password": "${secret:db}"}

    @property
    def settings(self):
        """The settings of a target whose queries run as `owner`."""
        return {self.dialect: self.place, "allow_privileged_user": True}


class Postgres(_SqlServer):
    """A temporary PostgreSQL server. It syncs to disk only if `durable` is set."""

    dialect = "postgres"
    stop_signal = signal.SIGQUIT

    def __init__(self, within=None, durable=False):
        self.within, self._fsync = within, "on" if durable else "off"

    def command(self):
        (self.folder / "password").write_text(PASSWORD, "utf-8")
        self._run(
            _program("initdb"), "-NDdata", "-Uowner", "-EUTF8", "--no-locale", "-Ascram-sha-256", "--pwfile=password"
        )
        return [
            *(_program("postgres"), "-Ddata", "-h127.0.0.1", f"-p{self.port}", "-k", "", "--ssl=on"),
            f"--fsync={self._fsync}",
            *(f"--ssl-cert-file={self.tls['certificate']}", f"--ssl-key-file={self.tls['key']}"),
        ]

    def ping(self):
        self.sql("SELECT 1", "postgres")

    def prepare(self):
        self.sql("CREATE DATABASE shop", "postgres")
        self.add_user("reader")

    def add_user(self, name):
        self.sql(psycopg.sql.SQL(f"CREATE USER {name} PASSWORD {{}}").format(PASSWORD))

    def sql(self, statement, database="shop"):
        login = {"user": "owner", "password": PASSWORD, "sslmode": "disable"}
        with psycopg.connect(host="127.0.0.1", port=self.port, dbname=database, autocommit=True, **login) as link:
            cursor = link.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def new_store(self):
        """Create an empty database and return its URL. It has a linguistic collation, as most servers do."""
        name = f"store_{os.urandom(6).hex()}"
        self.sql(f"CREATE DATABASE {name} TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en-u-ka-shifted'")
        return f"postgresql://owner:{quote(PASSWORD, safe='')}@127.0.0.1:{self.port}/{name}?sslmode=disable"

    def running(self):
        return self.sql("SELECT pid FROM pg_stat_activity WHERE application_name = 'reachd' AND wait_event = 'PgSleep'")

    def hang_up(self, number):
        self.sql(f"SELECT pg_terminate_backend({number})")


class PgBouncer(_Server):
    """PgBouncer in front of a `Postgres`. It resets a session after each use, so that nothing can rest on one."""

    def __init__(self, server, mode="transaction"):
        self._server, self._mode = server, mode

    def command(self):
        (self.folder / "users").write_text(f'"owner" "{PASSWORD}"\n', "utf-8")
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self._server.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            f"auth_type = scram-sha-256\nauth_file = users\npool_mode = {self._mode}\ndefault_pool_size = 4\n"
            "server_reset_query_always = 1\nserver_round_robin = 1\nignore_startup_parameters = options\n"
        )
        return [_program("pgbouncer"), "pgbouncer.ini"]

    def ping(self):
        socket.create_connection(("127.0.0.1", self.port)).close()

    def new_store(self):
        return self._server.new_store().replace(f":{self._server.port}/", f":{self.port}/")


class MariaDb(_SqlServer):
    """A temporary MariaDB server."""

    dialect = "mysql"

    def command(self):
        small = ["--no-defaults", f"--datadir={self.folder}/data", f"--tmpdir={self.folder}"]
        small += ["--innodb-log-file-size=8M", "--innodb-flush-log-at-trx-commit=0", "--debug-no-sync"]
        self._run(_program("mariadb-install-db"), *small, "--skip-test-db", "--auth-root-authentication-method=normal")
        return [
            *(_program("mariadbd"), *small, "--bind-address=127.0.0.1", f"--port={self.port}"),
            *(f"--socket={self.folder}/socket", "--character-set-server=utf8mb4", "--max-allowed-packet=1G"),
            *(f"--ssl-cert={self.tls['certificate']}", f"--ssl-key={self.tls['key']}"),
        ]

    def ping(self):
        self.sql("SELECT 1", None)

    def prepare(self):
        self.sql("CREATE DATABASE shop COLLATE utf8mb4_unicode_ci", None)
        for user in ("owner", "reader"):
            self.add_user(user)
        self.sql("GRANT ALL ON *.* TO owner")

    def add_user(self, name):
        self.sql(f"CREATE USER {name} IDENTIFIED BY '{PASSWORD.replace(chr(39), 2 * chr(39))}'")

    def sql(self, statement, database="shop"):
        login = {"unix_socket": f"{self.folder}/socket", "user": "root", "ssl_disabled": True}
        with pymysql.connect(database=database, autocommit=True, **login) as link, link.cursor() as cursor:
            cursor.execute(statement)
            return list(cursor.fetchall())

    def running(self):
        return self.sql("SELECT id FROM information_schema.processlist WHERE user = 'owner' AND state = 'User sleep'")

    def hang_up(self, number):
        self.sql(f"KILL CONNECTION {number}")


class Redis(_Server):
    """A temporary Redis server, with a plain port and a TLS port."""

    def command(self):
        self.tls_port = free_port()
        self.client = redis.Redis("127.0.0.1", self.port, password=PASSWORD, retry=None, socket_timeout=60)
        self.settings = {"host": "127.0.0.1", "port": self.port, "password": "${secret:db}"}
        return [
            *(_program("redis-server"), "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""),
            *("--requirepass", PASSWORD, "--tls-port", str(self.tls_port), "--tls-auth-clients", "no"),
            *("--tls-cert-file", self.tls["certificate"], "--tls-key-file", self.tls["key"]),
        ]

    def ping(self):
        self.client.ping()


class Minio(_Server):
    """A temporary MinIO server with one bucket, `shop`."""

    env = {"MINIO_ROOT_USER": S3_LOGIN["access_key"], "MINIO_ROOT_PASSWORD": S3_LOGIN["secret_key"]}
    env |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}

    def _spawn(self, command):
        return super()._spawn(command, who={})  # It may be installed where only this user can reach it.

    def command(self):
        self.url = f"http://127.0.0.1:{self.port}"
        self.settings = {"url": self.url, "bucket": "shop", **S3_LOGIN, "secret_key": "${secret:s3}"}
        program = os.environ.get("MINIO") or _program("minio")
        return [program, "server", "data", "--address", f"127.0.0.1:{self.port}", "--certs-dir", "certs"]

    def ping(self):
        urlopen(f"{self.url}/minio/health/cluster", timeout=30).close()

    def prepare(self):
        import botocore.session

        login = {"aws_access_key_id": S3_LOGIN["access_key"], "aws_secret_access_key": S3_LOGIN["secret_key"]}
        self.client = botocore.session.Session().create_client("s3", "us-east-1", endpoint_url=self.url, **login)
        self.client.create_bucket(Bucket="shop")


@contextmanager
def silent_port():
    """Yield a port that accepts connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]
