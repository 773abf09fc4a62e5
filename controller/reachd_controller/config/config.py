"""The configuration file, `reach.yaml`."""

from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from reachd._endpoint import DEFAULT_ADDRESS, is_loopback
from reachd_adapters.sandbox.settings import EngineSettings
from reachd_adapters.web import placeholders
from reachd_controller.config.collaborators import Matching, People, Worker
from reachd_controller.config.devices import DeviceSettings
from reachd_controller.config.disk import DiskLimits
from reachd_controller.config.guards import ActionSettings, Approvals, AutoHalt, Budget, Notify, TargetSettings
from reachd_controller.config.plans import Route, Workflow
from reachd_controller.config.previews import PreviewSettings
from reachd_controller.config.services import Address, Callback, HttpSettings, Secret
from reachd_controller.config.storage import StorageSettings
from reachd_controller.config.telemetry import NeedOrAction, Telemetry
from reachd_edge.files.model import FileModel, LocatedError, Name, Pattern, UserName

POSTGRES = ("postgresql://", "postgres://")


class Tls(FileModel):
    """The certificate with which the controller serves gRPC and HTTP.

    Behind a proxy that terminates TLS, set `allow_plaintext` and `http.url` instead. The other connections have
    settings of their own: an `mqtts://` URL for a broker, `sslmode=verify-full` in the URL of a PostgreSQL store, and
    `tls` in the entry of a Docker host. Messages to and from edges are signed with or without TLS, and traffic between
    controllers is always encrypted.
    """

    certificate: str
    """The PEM file of the controller's certificate."""
    key: str
    """The PEM file of that certificate's private key."""
    client_ca: str | None = None
    """The PEM file of the authority that signs client certificates. With it, every connection needs a certificate. A
    token, if one is sent too, decides the principal.
    """


class User(FileModel):
    """A user on whose behalf a principal may call."""

    roles: list[Name] = []
    """The user's roles. They take the place of the principal's `user_roles`."""


class Principal(FileModel):
    """An agent, application or person that authenticates with a token or a client certificate.

    A principal may act on a user's behalf. The principal and the user together are the caller, who owns tasks, request
    ids and sandboxes.
    """

    roles: list[Name] = []
    """The principal's roles. A role means only what the policy says it does."""
    may_name_users: bool = False
    """Whether the principal may act on behalf of a user that it names."""
    user_roles: list[Name] = []
    """The roles of its users who are not listed under `users`. This needs `may_name_users`."""
    certificate: str | None = None
    """The name in the client certificate that identifies the principal: a subject alternative name, or the common
    name if there is none. This needs `tls.client_ca`.
    """

    @model_validator(mode="after")
    def _user_roles_need_users(self) -> Self:
        if self.user_roles and not self.may_name_users:
            raise LocatedError(["user_roles"], "these apply only with `may_name_users: true`")
        return self


class Limits(FileModel):
    """The limits on load, which each controller applies for itself. A rate limit is set in the policy instead.

    **Fairness.** Free slots are given to principals in turn, and to each principal's users in turn. The controller's
    processor time is also given to principals in turn, 2 ms at a time. The last quarter of the queue is kept for
    principals with fewer than four tasks waiting. When a principal hits a full queue over 100 times a second, requests
    like those that were refused are answered `Busy` without being checked.

    **Other queues.** Actions on `controller` have a small queue of their own. So do routes and workflows, of which
    1,024 may be under way, and 256 for one caller. A principal may have 2,048 calls open, and all principals together
    8,192.

    **Memory.** A run waits while the memory limits of the runs under way exceed what the host has spare. On Kubernetes,
    or with `engine.hosts`, the controller's own free memory delays no run, and `running` is the bound.

    A large request waits up to 30 s for its part of `held_mb`, and is then answered `Busy`. A large reply waits for as
    long as its caller does. A client that leaves a large reply unread for 20 s is disconnected if another call is
    waiting for memory. So is an HTTP client that takes that long to send a large request while another principal waits.

    **Stops.** Stops, lease renewals and halts wait for no memory and are counted apart from other calls, and halts have
    a queue of their own. Without the SDK, use the RPCs `Stop`, `RenewLease` and `UrgentCall`, because a stop or a halt
    that is sent through `Call` waits behind the calls that came before it.

    **Connections** are counted on the gRPC and HTTP ports together. The controller raises its own limit on open files
    to 32,768 if the hard limit allows, and logs when it closes connections.

    - There may be 256 connections that have not authenticated, or 2,048 that are in their first second, up to an eighth
      of `ulimit -n`. Beyond that, the oldest connection from the address with the most connections is closed.
    - There may be 16,384 connections that have authenticated, up to five eighths of `ulimit -n`. Beyond that, the
      oldest connection of the principal with the most connections is closed.
    """

    running: int = Field(64, ge=1)
    """How many tasks may run at once."""
    running_per_caller: int = Field(16, ge=1)
    """How many tasks one caller may run at once."""
    reserved: int = Field(2, ge=0)
    """How many more slots there are for `important` tasks. There are as many again for `urgent` ones."""
    queued: int = Field(1000, ge=0)
    """How many tasks may wait for a slot. Beyond that, the answer is `Busy`."""
    queued_per_caller: int = Field(250, ge=0)
    """How many tasks of one caller may wait for a slot."""
    held_mb: int = Field(256, ge=64)
    """The memory for large requests and replies on every API. There is as much again for the arguments of tasks that
    run or wait. One principal may use about half.
    """
    min_free_memory_mb: int = Field(256, ge=0)
    """With less memory free on the host, sandbox runs are answered `Busy`. With less than twice as much, idle
    sandboxes are destroyed. If Docker runs in a virtual machine, as on macOS, that machine's memory counts instead:
    its total, less 256 MiB and what all of its containers use, measured every few seconds.
    """
    delegation_depth: int = Field(4, ge=1, le=32)
    """How many workers there may be in one chain of delegation."""
    pending_per_principal: int = Field(1000, ge=1)
    """How many tasks of one principal may wait for a hook or for an answer."""
    service_calls: int = Field(1024, ge=1)
    """How many calls to services may run at once, in addition to `running`. They have a queue of their own, of the
    same size.
    """
    service_calls_per_caller: int = Field(512, ge=1)
    """How many calls to services one caller may run at once."""

    @cached_property
    def for_service_calls(self) -> Self:
        """These limits as they apply to service calls, which have concurrency slots of their own."""
        slots = {"running": self.service_calls, "running_per_caller": self.service_calls_per_caller}
        return self.model_copy(update=slots)


class WorkspaceLimits(FileModel):
    """The limits on workspaces and their snapshots.

    No memory is set aside for an open workspace. If all callers might fill theirs at once, keep `total` times the
    profile's `memory_mb` within the memory of the host, or of Docker's virtual machine.
    """

    total: int = Field(256, ge=0)
    """How many workspaces may be open at once on a controller."""
    per_caller: int = Field(16, ge=0)
    """How many workspaces one caller may have open."""
    snapshots_per_caller: int = Field(32, ge=0)
    """How many snapshots one caller may keep."""
    snapshot_mb_per_caller: int = Field(2048, ge=0)
    """The total size of one caller's snapshots."""
    snapshot_mb: int = Field(20480, ge=0)
    """The total size of all callers' snapshots."""
    snapshot_days: float = Field(7, gt=0, le=36500)
    """How long a snapshot is kept."""


class ClusterSettings(FileModel):
    """High availability: how this controller works with the others that share its PostgreSQL store.

    Give every controller the same `keys` and the same `storage.s3`. They then share no folder, and each one's `state`
    may be lost with it. Without either setting, they must share one `state` folder, with working file locks.
    Controllers authenticate each other and encrypt their traffic with `cluster.pem`, which is among the keys.

    A controller refuses to join if its keys or its storage differ from the others', if it needs their `state` folder
    and has another, or if its clock is over a second from the database's. Each controller reads its own configuration
    and policy, and each decision is recorded with their digests.

    **With no shared folder**

    - Notes are kept in the store, and stay there from then on. Each recall with a query indexes the caller's notes
      anew, in memory.
    - `state` holds only search indexes, uploads in progress, and the files of the local edge and the embedded broker.
      Those two belong to the leader's machine, so use `devices.broker` for other edges.
    - A stop that the store cannot take is spooled in `state` and in the bucket. The leader lists the bucket every 5 s,
      and takes over the stops of any controller that has been declared dead.
    - A plug-in adapter is refused unless its `stored_paths` returns an empty mapping, to say that it keeps no files.
    - Set `disk.total_mb`, whose default follows the size of each controller's own disk.

    **Where state is kept**

    - The store has request ids, approvals, rate limits, budgets, halts, schedules, hooks, OAuth tokens, console
      sessions and the audit chain, so these are exact across controllers.
    - The leader has the links to edges, leases, readings, triggers, desired states, workers, notes, the figures of
      `reach status`, and any target with a `concurrency`. The leader is the first controller to find that there is
      none.
    - A caller's workspaces are at the controller where it first used one.
    - A running task, its output and its sandbox are at the controller that began it.
    - Each controller has its own queues, `limits`, breakers, warm sandboxes and metrics.

    A controller forwards a request to the controller that holds what the request needs. If that one does not answer,
    the caller gets `owner_unreachable`, which is like a dropped connection: the SDK sends the request again, and any
    other client should, under the same request id. MCP over HTTP answers `unknown`. A halt, a cancellation or a
    revocation reaches running work at the other controllers within a second.

    The SDK fails over to its next address when a controller is down, frozen for about 15 s, or cut off from the store.
    A stop waits 5 s for each controller.

    **When something fails**

    - A controller that is stopped drains, and another adopts its queued tasks and its assignments at once. Its
      workspaces are lost.
    - A controller that is killed, frozen or cut off from the store is declared dead after `owner_ttl_s`, and the same
      follows. Its running tasks become `unknown`, except that callbacks are sent again. Until then, what it holds
      cannot be reached. A leader keeps its serial lines and its local edge until it exits or reconnects to the store,
      so only it can stop those devices meanwhile.
    - A controller that comes back after that may report how its attempts ended, but cannot record or begin anything
      else. It then rejoins under a new id, with no help from an operator.
    - If a controller freezes in the middle of a commit, every other commit waits up to 4 s, until the database ends the
      frozen transaction.
    - If a controller freezes in the instant between its last check and an effect, it still causes that effect when it
      resumes. Its task is `unknown` meanwhile.
    - While no controller can reach the database, nothing runs, and callers get `store_unavailable`. No controller is
      declared dead until `owner_ttl_s` after the database is back, so workspaces survive the outage. A database that
      hangs is noticed in 30 s.
    - If the connection is lost during a commit, the callers in that commit wait until the store is back, and are then
      told whether it happened.
    - Any controller publishes a stop on the broker at once, with or without the leader and the store. Without the
      leader, the stop is `unknown` until the next leader confirms it. Only the leader reaches a serial line or the
      local edge.

    **Poolers.** PgBouncer works in session and transaction mode, and is tested in the latter, on version 1.18. Each
    transaction makes its own settings, including `synchronous_commit`. Behind a pooler no statement is prepared, and
    `options` in the URL is refused, because it may be dropped.
    """

    listen: Address | None = None
    """The address on which the other controllers call this one. The default is a free port on loopback, which works
    for controllers on one machine.
    """
    address: Address | None = None
    """The address that it advertises to them. The default is `listen`, with this machine's own address in place of
    `0.0.0.0`.
    """
    may_lead: bool = True
    """Whether it may become the leader. Turn this off on a machine that lacks the serial lines, for example."""


class Config(FileModel):
    """The controller's configuration file, `reach.yaml`. Paths in it are relative to the file.

    **Encoding.** Every text file that you give to `reach` or `reach-edge`, other than a PEM file, may be UTF-8, or
    UTF-16 with a byte order mark, as PowerShell saves it. In YAML, a no-break space that stands for an ordinary one is
    refused with its line.

    **Reloading.** An edit to this file, to the policy, or to a file that either includes takes effect within a second,
    or at SIGHUP. Queued tasks are checked against the files that are in force when they start. The keys `listen`,
    `http`, `previews`, `tls`, `allow_plaintext`, `store`, `state`, `keys`, `storage`, `cluster`, `engine` and
    `owner_ttl_s`, and `broker`, `serial` and `local` under `devices`, change only at a restart.

    - A broken file is reported in the log with its line and a remedy, and the last good files stay in force. A policy
      that is emptied or removed denies everything.
    - An edit that is rejected or has to wait is reported as an outage in `reach status`, the metrics and the console,
      until the files on disk are in force.
    - A file takes effect only once its writer has closed it or renamed it into place. The swap of a Kubernetes
      ConfigMap counts as a rename. A controller does not start on a file that it can see is still open for writing.
    - The controller cannot see the writer on macOS, or when another machine writes the file. There, an edit in place
      takes effect only if it just adds `deny` rules or removes `allow` rules that have no rate limit. Any other edit
      waits for a rename or SIGHUP.
    - A file of thousands of rules takes several seconds longer if it has a syntax error or uses rare YAML, such as a
      `!!tag`, a `%YAML 1.1` directive or an escaped surrogate pair, because a slower parser reads it.
    """

    version: Literal[1] = 1
    """The version of this file's format."""
    listen: Address = DEFAULT_ADDRESS
    """The host and port of the gRPC API."""
    http: HttpSettings | None = None
    """The HTTP API, the console and the metrics. They are disabled without this section."""
    tls: Tls | None = None
    """The certificate for gRPC and HTTP."""
    allow_plaintext: bool = False
    """Whether to serve other machines without TLS. Without this or `tls`, only a loopback address is served."""
    store: str = "state/reach.db"
    """A SQLite file on a local disk, or a PostgreSQL URL. The URL is libpq's, so it may list several hosts. Put its
    password in `PGPASSWORD` or a `passfile`.
    """
    state: str | None = None
    """The folder for keys, blobs, snapshots, notes and search indexes. The default is the SQLite file's folder, or
    `state` with PostgreSQL.
    """
    keys: str | None = None
    """A folder with `controller.key`, `secrets.key`, `audit.key` and `cluster.pem`, such as a mounted secret. The
    controller only reads it, and does not start if a key is missing or is not the one that its store has been used
    with. `reach keys create` fills it. By default the keys are in `state`, where the controller creates them.
    """
    storage: StorageSettings = StorageSettings()
    """Where blobs and snapshots are kept. The default is the `state` folder."""
    cluster: ClusterSettings = ClusterSettings()
    """High availability with several controllers. This needs PostgreSQL."""
    owner_ttl_s: float = Field(10, ge=1)
    """How long after its last heartbeat a controller is declared dead, and its tasks are recovered. In a cluster,
    keep this well above 4, since a frozen controller can hold up every commit for 4 s.
    """
    drain_s: float = Field(5, ge=0)
    """How long running tasks may take to finish after SIGTERM, before they are interrupted with the code
    `shut_down`. Queued tasks and workflows go on at the next start.
    """
    policy: str = "policy.yaml"
    """The policy file."""
    principals: dict[Name, Principal] = {}
    """Who may authenticate, by name."""
    users: dict[UserName, User] = {}
    """The roles of particular users, by name."""
    limits: Limits = Limits()
    """The limits on running tasks, queues and memory."""
    disk: DiskLimits = DiskLimits()
    """The quotas on what callers store."""
    engine: EngineSettings = EngineSettings()
    """What starts sandboxes. The default is Docker."""
    profiles: dict[Name, Any] = {}
    """Sandbox profiles, by name. `python`, `data` and `node` are built in, and `false` removes one."""
    workspaces: WorkspaceLimits = WorkspaceLimits()
    """The limits on workspaces and their snapshots."""
    previews: PreviewSettings = PreviewSettings()
    """Where browsers reach the web servers in workspaces."""
    adapters: dict[str, dict[str, Any]] = {}
    """Services, under the name of their adapter: `http`, `mcp`, `sql`, `redis`, `objects`, `knowledge`, `notes`,
    `messages`, `mailboxes`, or one of your own. See [Adapter settings](adapters.md).
    """
    secrets: dict[Name, Secret] = {}
    """The credentials that targets may use, by name."""
    secrets_key: str | None = None
    """The file of the key that encrypts stored secrets and `env` values. The default is `secrets.key`, beside the other
    keys. If it is missing or is another key, and the store holds anything encrypted, whatever needs it fails with
    `secret_unavailable` until you restore it or run `reach keys accept secrets.key`.
    """
    callbacks: dict[Name, Callback] = {}
    """The URLs that can be notified when a task ends, by name."""
    workers: dict[Name, Worker] = {}
    """Other agents that take delegated work, by name."""
    people: dict[Name, People] = {}
    """The groups of people whom an agent may ask, by name."""
    matching: Matching = Matching()
    """How actions are searched for, and how a call is checked against its stated intent."""
    devices: DeviceSettings = DeviceSettings()
    """How the controller reaches edges."""
    actions: dict[Pattern, ActionSettings] = {}
    """Settings for the actions whose names match each pattern."""
    targets: dict[Pattern, TargetSettings] = {}
    """Settings for the targets whose names match each pattern."""
    approvals: Approvals = Approvals()
    """How approvals work."""
    budgets: dict[Name, Budget] = {}
    """Limits on what callers may spend, by name."""
    auto_halts: dict[Name, AutoHalt] = {}
    """The conditions on which the controller halts work by itself, by name."""
    routes: dict[Name, Route] = {}
    """Targets that pass each call to one of several others, by name."""
    workflows: dict[Name, Workflow] = {}
    """Actions that are made of several steps, by name."""
    telemetry: Telemetry = Telemetry()
    """Where traces are exported, and which tasks are logged."""
    needs: dict[Name, list[NeedOrAction]] = {}
    """What each role must be able to do, so that `reach status` can tell you when it cannot. An entry is an action's
    name, or an action with a target.
    """
    retention_days: float = Field(30, gt=0, le=36500)
    """How long arguments, results and messages are kept, unless their task or its parent is open."""
    approved_retention_days: float = Field(400, gt=0, le=36500)
    """How long the arguments of a task are kept if it was approved or its action was `dangerous`. If you set only
    `retention_days`, that applies to these too.
    """

    @model_validator(mode="after")
    def _is_safe_to_serve(self) -> Self:
        for *key_path, address in [
            ("listen", self.listen),
            *([("http", "listen", self.http.listen)] if self.http else []),
        ]:
            if not (self.tls or self.allow_plaintext or is_loopback(address)):
                raise LocatedError(
                    key_path, "tokens would cross the network in plain text; add tls, or `allow_plaintext: true`"
                )
        if self.http and self.http.listen == self.listen:
            raise LocatedError(["http", "listen"], "gRPC listens there; give HTTP a port of its own")
        holders: dict[str, str] = {}
        for name, principal in self.principals.items():
            place = ["principals", name, "certificate"]
            if principal.certificate and not (self.tls and self.tls.client_ca):
                raise LocatedError(place, "client certificates need tls.client_ca")
            if principal.certificate and holders.setdefault(principal.certificate, name) != name:
                raise LocatedError(place, f"{holders[principal.certificate]} has the same certificate name")
        return self

    @model_validator(mode="after")
    def _previews_are_apart(self) -> Self:
        previews, http = self.previews, self.http
        is_encrypted = self.tls and previews.is_https
        if previews.listen and not (is_encrypted or self.allow_plaintext or is_loopback(previews.listen)):
            message = (
                "secrets would cross the network in plain text; add tls and an HTTPS url, or `allow_plaintext: true`"
            )
            raise LocatedError(["previews", "listen"], message)
        if previews.listen in (self.listen, *([http.listen] if http else [])):
            raise LocatedError(["previews", "listen"], "the API listens there; give previews a port of their own")
        own = [urlsplit(self.http_url or "").hostname, http.listen.rpartition(":")[0], *http.hosts] if http else []
        for host in filter(None, own):
            if previews.shares_cookies_with(host.lower()):
                message = f"a page there could set cookies for the console at {host}; use another registered domain"
                raise LocatedError(["previews", "url"], message)
        return self

    @model_validator(mode="after")
    def _store_is_of_a_known_kind(self) -> Self:
        if "://" in self.store and not self.is_on_postgres:
            raise LocatedError(["store"], "give the path of a SQLite file, or postgresql://USER@HOST:PORT/DATABASE")
        if "cluster" in self.model_fields_set and not self.is_on_postgres:
            raise LocatedError(
                ["cluster"], "several controllers need PostgreSQL as their `store`; see `reach move-store`"
            )
        return self

    @model_validator(mode="after")
    def _storage_has_its_secrets(self) -> Self:
        """Refuse storage secrets that are kept in the store, since a restore needs them before there is one."""
        for name in placeholders.secrets_in(self.storage.s3.credentials if self.storage.s3 else []):
            secret = self.secrets.get(name)
            if not (secret and (secret.env or secret.file)):
                raise LocatedError(
                    ["storage", "s3"], f"declare the secret {name} under `secrets`, with `env` or `file`"
                )
            if not secret.is_bound_to("controller"):
                raise LocatedError(
                    ["secrets", name, "targets"], "`storage` uses this secret; if it may, list `controller`"
                )
        return self

    @property
    def approved_kept_days(self) -> float:
        """How long the arguments of approved and dangerous tasks are kept.

        An operator who has set only `retention_days` has said how long anything may be kept.
        """
        if "retention_days" in self.model_fields_set and "approved_retention_days" not in self.model_fields_set:
            return self.retention_days
        return max(self.retention_days, self.approved_retention_days)

    @property
    def is_on_postgres(self) -> bool:
        return self.store.startswith(POSTGRES)

    @property
    def has_local_state(self) -> bool:
        """Whether each controller has a `state` folder of its own, which holds nothing that must last."""
        return bool(self.is_on_postgres and self.keys and self.storage.s3)

    def store_from(self, folder: Path) -> Path | str:
        """Return the store's URL, or the path of its file given the configuration's folder."""
        return self.store if self.is_on_postgres else folder / self.store

    @property
    def state_folder(self) -> str:
        """The folder for keys and other state. By default it is the SQLite file's, or `state` with PostgreSQL."""
        return self.state or ("state" if self.is_on_postgres else str(Path(self.store).parent))

    @model_validator(mode="after")
    def _names_known_principals(self) -> Self:
        named = {place: notify.principal for place, notify in self.notices.items()}
        named |= {("workers", name): worker.principal for name, worker in self.workers.items()}
        for name in sorted(self.disk.principals.keys() - self.principals.keys()):
            raise LocatedError(["disk", "principals", name], f"there is no principal {name}")
        for place, principal in named.items():
            if principal not in self.principals:
                raise LocatedError([*place, "principal"], f"there is no principal {principal}")
        return self

    @property
    def notices(self) -> dict[tuple[str, ...], Notify]:
        """Every `notify` setting, keyed by its place in the file."""
        found: dict[tuple[str, ...], Notify | None] = {("approvals", "notify"): self.approvals.notify}
        found |= {("people", name, "notify"): people.notify for name, people in self.people.items()}
        return {place: notify for place, notify in found.items() if notify}

    @model_validator(mode="after")
    def _grants_name_secrets(self) -> Self:
        for name, grant in ((name, each.oauth2) for name, each in self.secrets.items() if each.oauth2):
            for key, part in (("client_secret", grant.client_secret), ("refresh_token", grant.refresh_token)):
                place = ["secrets", name, "oauth2", key]
                if part and (part not in self.secrets or self.secrets[part].oauth2):
                    raise LocatedError(place, "give the name of another entry under secrets, with env, file or stored")
                if part and key == "refresh_token" and not self.secrets[part].stored:
                    raise LocatedError(
                        place, "a server may replace it at each use, so that secret needs `stored: true`"
                    )
        return self

    @property
    def http_url(self) -> str | None:
        """The base URL at which others reach the HTTP API, or None if that is not served."""
        if self.http is None:
            return None
        return (self.http.url or f"http{'s' if self.tls else ''}://{self.http.listen}").rstrip("/")


NEEDS_RESTART = (
    "listen",
    "http",
    "previews",
    "tls",
    "allow_plaintext",
    "store",
    "state",
    "keys",
    "storage",
    "cluster",
    "owner_ttl_s",
    "engine",
    "devices.broker",
    "devices.serial",
    "devices.local",
)
