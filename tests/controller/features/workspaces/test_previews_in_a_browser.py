"""Previews in Chromium, beside a console to which the same browser is signed in."""

import json
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.certificates import Authority
from tests.support.console import link
from tests.support.installation import Installation
from tests.support.ports import free_port
from tests.support.previews import PORT, requests_to, start_dev_server

pytestmark = pytest.mark.heavy
expect.set_options(timeout=30_000)
DOMAIN = "previews.test"
FRAME = "(src) => document.body.append(Object.assign(document.createElement('iframe'), {src}))"
ASK_ANOTHER_ORIGIN = """async (origin) => {
  const loaded = (tag) => new Promise((done) => {
    const element = Object.assign(document.createElement(tag), {src: `${origin}/foreign`, onload: done, onerror: done});
    document.body.append(element);
  });
  await Promise.allSettled([
    fetch(`${origin}/foreign`, {method: "POST", mode: "no-cors", credentials: "include"}),
    ...["img", "script", "iframe"].map(loaded),
    new Promise((done) => Object.assign(new WebSocket(`${origin.replace("http", "ws")}/foreign`), {onclose: done})),
  ]);
}"""


@pytest.fixture(scope="module")
def under_one_domain(tmp_path_factory):
    """A client of a controller that serves its previews under `DOMAIN`."""
    authority, port = Authority(tmp_path_factory.mktemp("authority")), free_port()
    settings = {
        "tls": authority.issue(f"*.{DOMAIN}", "127.0.0.1"),
        "previews": {"listen": f"127.0.0.1:{port}", "url": f"https://*.{DOMAIN}:{port}"},
        "profiles": {"python": {"warm": 0}, "data": False, "node": False},
    }
    with Installation(tmp_path_factory.mktemp("site"), **settings) as site, site.client(ca=authority.path) as reach:
        yield reach


@pytest.fixture(scope="module")
def browser(site, under_one_domain):
    """Chromium. The installations come first, because none can be made while Playwright's event loop runs."""
    with sync_playwright() as playwright:
        arguments = [f"--host-resolver-rules=MAP *.{DOMAIN} 127.0.0.1", "--no-proxy-server"]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium") or "chromium", args=arguments)


@pytest.fixture
def context(browser):
    with browser.new_context(ignore_https_errors=True) as made:
        yield made


def opened(context, preview):
    """Open a preview's link, and return the page once its script has had an answer over a WebSocket."""
    page = context.new_page()
    page.goto(preview.url)
    expect(page.get_by_role("heading")).to_have_text("HELLO")
    return page


def check_that_previews_are_apart(context, box, server, domain):
    first, second = box.preview(PORT), box.preview(PORT)
    page, other = opened(context, first), opened(context, second)
    known = "[location.href, document.referrer, document.cookie, navigation.activation.from?.url, navigation.entries().map(each => each.url)]"  # noqa: E501
    assert page.url == f"{first.origin}/"
    assert first.secret not in json.dumps(page.evaluate(known))
    assert "403" in page.evaluate("navigator.serviceWorker.register('/app.js').catch(String)")

    page.evaluate(ASK_ANOTHER_ORIGIN, second.origin)
    page.evaluate(f"document.cookie = 'by-script=1; Domain={domain}'")
    page.evaluate(f"fetch('/headers?Set-Cookie=by-server=1;Domain={domain}')")
    for each, cookie in ((other, None), (page, "by-server=1")):
        each.evaluate("fetch('/echo')")
        assert dict(requests_to(server)[-1]["headers"]).get("Cookie") == cookie
    seen = json.dumps(requests_to(server))
    assert [word for word in ("foreign", "reach_", first.secret, second.secret) if word in seen] == []

    box.close_preview(first.id)
    expect(page.get_by_role("heading")).to_have_text("closed")
    expect(other.get_by_role("heading")).to_have_text("HELLO")
    return other


def test_a_preview_works_by_default_and_is_apart_from_the_console_and_from_other_previews(site, box, context):
    url = site.url.replace("127.0.0.1", "localhost")
    console = context.new_page()
    for sign_in in (link(site), link(site).replace(site.url, url)):
        console.goto(sign_in)
    sessions = context.cookies([f"{site.url}/console/", f"{url}/console/"])
    assert len(sessions) == 2

    page = check_that_previews_are_apart(context, box, start_dev_server(box), "localhost")

    page.evaluate(f"document.cookie = '{sessions[0]['name']}=x; Domain=localhost; Path=/console/tasks'")
    for origin in (site.url, url):
        with page.expect_response(f"{origin}/console/tasks") as asked:
            page.evaluate(FRAME, f"{origin}/console/tasks")
        assert asked.value.status == 303
    assert context.cookies([f"{site.url}/console/tasks", f"{url}/console/tasks"]) == sessions


def test_a_forwarded_page_is_not_sent_the_consoles_cookie(site, box, context):
    server, page = start_dev_server(box, checks_host=False), context.new_page()
    page.goto(link(site))
    with box.forward(PORT) as forward:
        page.goto(f"http://127.0.0.1:{forward.port}/")
        expect(page.get_by_role("heading")).to_have_text("HELLO")
        assert page.evaluate("fetch('/console/').then(() => 'answered', () => 'cut')") == "cut"
    assert "reach_" not in json.dumps(requests_to(server))


def test_previews_under_one_domain_are_served_with_tls_and_are_apart(under_one_domain, context):
    box = under_one_domain.workspace()
    check_that_previews_are_apart(context, box, start_dev_server(box), DOMAIN)
    ours = [each for each in context.cookies() if "reach_" in each["name"]]
    assert [(each["name"][:7], each["secure"]) for each in ours] == [("__Host-", True)] * 2
