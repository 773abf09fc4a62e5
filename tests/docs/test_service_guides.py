"""Follows the guides on services, secrets, data, messages and adapters, each in an installation of its own."""

import re
import shutil

import pytest
from ruamel.yaml import YAML

from reachd_cli.connection import read_env_file
from tests.adapters.messages.vendors import SECRETS
from tests.support.certificates import Authority
from tests.support.installation import NO_SANDBOXES, ROOT, Installation, rule
from tests.support.mail import imap_server, raw_mail, smtp_server
from tests.support.manual import ManualRunner, blocks, file_name
from tests.support.ports import free_port
from tests.support.waiting import until
from tests.support.web import packages_on_loopback


def merged(old, new):
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return old | {key: merged(old.get(key), value) for key, value in new.items()}


def follow(page, site, runner, changes=None):
    """Run a page's commands, and add its YAML to the site's files. `changes` maps its text to what is used here."""
    shutil.copytree(ROOT / "examples", runner.folder / "examples")
    runner.env |= read_env_file(site.folder / "agent.env")
    rules = site.starting_rules
    for language, code in blocks([page], "sh", "python", "yaml"):
        for written, used in (changes or {}).items():
            code = code.replace(written, used)
        if language != "yaml":
            runner.run(language, code)
        elif "rules" in (added := YAML(typ="safe").load(code)):
            rules = [*rules, *added["rules"]]
            site.set_rules(rules)
        else:
            site.configure(**merged(YAML(typ="safe").load(site.folder / "reach.yaml"), added))


@pytest.fixture
def runner(tmp_path):
    with ManualRunner(tmp_path) as runner:
        yield runner


@pytest.fixture
def plain_site(tmp_path):
    with Installation(tmp_path / "site", profiles=NO_SANDBOXES) as site:
        yield site


@pytest.fixture
def outbox():
    with smtp_server() as server:
        yield server


@pytest.fixture
def inbox(tmp_path_factory):
    with imap_server(**Authority(tmp_path_factory.mktemp("authority")).issue("localhost")) as server:
        yield server


@pytest.mark.heavy
@pytest.mark.timeout(600)
def test_an_http_api_is_called_directly_and_from_a_script(tmp_path, runner):
    profiles = NO_SANDBOXES | {"python": {"warm": 0}}
    with Installation(tmp_path / "site", serve_http=True, profiles=profiles) as site:
        follow("guides/http-services", site, runner, {"8471": str(free_port())})
        (secret,) = set(re.findall(r"\$\{secret:(.+?)\}", (site.folder / "other.yaml").read_text()))
        imported = {"http": {"include": ["other.yaml", "weather.yaml"]}}
        site.configure(
            **merged(site.config, {"adapters": imported, "secrets": {secret: {"stored": True, "targets": ["other"]}}})
        )


@pytest.mark.heavy
@pytest.mark.timeout(600)
def test_a_published_mcp_server_is_pinned_and_called_in_a_sandbox(tmp_path, plain_site, runner):
    for_the_image = ["--python-version=3.13", "--only-binary=:all:"]
    with packages_on_loopback(tmp_path / "wheels", *for_the_image, "mcp-server-time") as options:
        changes = {"echo mcp-server-time": f"printf '%s\\n' {options} mcp-server-time"}
        follow("guides/mcp-servers", plain_site, runner, changes)
    runner.run("sh", "reach call time.get_current_time timezone=Asia/Tokyo | grep +09:00")


def test_a_secret_is_stored(plain_site, runner):
    follow("guides/secrets", plain_site, runner)
    assert plain_site.sql("SELECT name FROM secrets") == [("crm-password",)]


def test_a_database_is_changed_by_a_named_statement(plain_site, runner):
    follow("guides/databases", plain_site, runner)
    with plain_site.client() as reach:
        assert reach.call("sql.query", "shop", {"sql": "SELECT status FROM orders"}).result["rows"] == [["refunded"]]


def test_a_newer_document_supersedes_the_first(plain_site, runner):
    follow("guides/documents", plain_site, runner)
    (plain_site.folder / "handbook/returns-v3.md").write_text("Refunds take a day.")
    with plain_site.client() as reach:

        def newer_editions():
            passages = reach.call("knowledge.search", "handbook", {"query": "refunds"}).result["passages"]
            return [each["superseded_by"] for each in passages if each.get("superseded_by")]

        assert until(newer_editions, 60) == ["returns-v3.md"]


def test_mail_is_sent_and_read(plain_site, runner, outbox, inbox):
    inbox.hold(raw_mail("Invoice"))
    runner.env["MAIL_PASSWORD"] = SECRETS["mail-password"]
    changes = {
        "smtp.example.org": f"127.0.0.1\n          port: {outbox.port}\n          security: none",
        "imap.example.org": f"127.0.0.1, port: {inbox.port}, security: none",
    }
    follow("guides/messages", plain_site, runner, changes)
    assert [(each.recipients, each.message["Subject"]) for each in outbox.received] == [
        (["on-call@example.org"], "Hello"),
        (["sales@example.org"], "Order A-1001 is late"),
    ]


def test_the_example_adapter_passes_the_contract_suite_and_serves_calls(tmp_path, runner):
    page = ["guides/write-an-adapter"]
    for _, code in blocks(page, "python"):
        (tmp_path / file_name(code)).write_text(code)
    (_, command), (_, settings) = blocks(page, "sh", "yaml")
    runner.run("sh", f"{command.strip()} | grep '7 passed'")
    settings = YAML(typ="safe").load(settings) | {"profiles": NO_SANDBOXES}
    site = Installation(tmp_path / "site", [rule("greet", ["greet"])], env={"PYTHONPATH": str(tmp_path)}, **settings)
    with site, site.client() as reach:
        assert reach.call("greet", "lobby", {"name": "Ada"}).result == {"text": "Hi, Ada!"}
