"""Controllers that reach PostgreSQL through a real PgBouncer."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import urlsplit

import pytest
from sqlalchemy import text

from reachd_controller.base.errors import SetupError
from reachd_controller.store.opening import open_database
from tests.support.controllers import Controllers
from tests.support.counter import effects
from tests.support.databases import PgBouncer
from tests.support.installation import reach

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def pooler(store_server):
    with PgBouncer(store_server) as pooler:
        yield pooler


@pytest.mark.parametrize(("default", "used"), [("off", "on"), ("remote_apply", "remote_apply")])
def test_every_commit_is_synchronous_whatever_the_databases_default(store_server, pooler, default, used):
    url = pooler.new_store()
    store_server.sql(f"ALTER DATABASE {urlsplit(url).path[1:]} SET synchronous_commit = {default}")
    with closing(open_database(url)) as database:
        for transaction, expected in [
            *[(database.writing, used)] * 10,
            (database.writing_without_timeout, used),
            (database.reading, default),
        ]:
            with transaction() as connection:
                assert connection.scalar(text("SELECT current_setting('synchronous_commit')")) == expected


def test_two_controllers_serve_and_are_backed_up_in_transaction_mode(counting, pooler, tmp_path):
    site, keys = counting(store=pooler.new_store()), [str(number) for number in range(40)]
    with Controllers(site, pooler) as controllers, ThreadPoolExecutor(8) as threads:
        clients = [controllers.client(0), controllers.client(1)]
        calls = [
            threads.submit(client.call, "count.add", "a", {"key": key}, request_id=key)
            for key in keys
            for client in clients
        ]
        assert {call.result().state for call in calls} == {"succeeded"}
        assert sorted(effects(tmp_path)) == sorted(keys)
        assert "chain intact" in reach("backup", tmp_path / "backup.db", "-c", site.config_path).out


def test_options_that_a_pooler_would_drop_are_refused(pooler):
    with pytest.raises(SetupError, match="ALTER ROLE"):
        open_database(pooler.new_store() + "&options=-csearch_path%3Dreach")


def test_statement_mode_is_refused(store_server):
    with PgBouncer(store_server, "statement") as pooler, pytest.raises(SetupError, match="statement pooling"):
        open_database(pooler.new_store())
