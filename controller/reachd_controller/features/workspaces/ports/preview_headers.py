"""Decides which requests reach a preview, and rewrites the headers that pass in each direction. It does no I/O.

The sandbox writes the page, so both the server and the scripts in the browser are distrusted.

- A browser sends cookies with requests that other pages cause. Only a preview's own pages may cause them.
- No credential of ours is passed to the server, and the server can set no cookie beyond its own host.
- The server sees requests for `localhost`, as it would from its developer, so that its own checks of Host and Origin
  pass. The same checks have been made here by then.
"""

import re
from collections.abc import Iterable, Iterator

import h11

from reachd._tokens import PREFIX
from reachd_controller.base.cookies import OWN_COOKIE
from reachd_controller.config.previews import LOCALHOST, PreviewSettings
from reachd_controller.features.workspaces.ports.preview import Preview

Header = tuple[bytes, bytes]
SECRET_HEADER = b"x-reach-preview"
_HOP_BY_HOP = {b"connection", b"keep-alive", b"proxy-connection", b"te", b"trailer", b"upgrade"}
_NOT_FOR_THE_SERVER = {*_HOP_BY_HOP, SECRET_HEADER, b"host", b"cookie", b"proxy-authorization", b"forwarded"}
_ISOLATION = {b"origin-agent-cluster": b"?1", b"cross-origin-resource-policy": b"same-origin"}
_CACHING = {b"cache-control", b"cdn-cache-control", b"surrogate-control", b"expires"}
_BEYOND_THE_PREVIEW = {b"alt-svc", b"clear-site-data", b"strict-transport-security"}
_NOT_FOR_THE_BROWSER = {*_HOP_BY_HOP, *_ISOLATION, *_CACHING, *_BEYOND_THE_PREVIEW}
_UPGRADE = [(b"Connection", b"Upgrade"), (b"Upgrade", b"websocket")]
_TOKEN = re.compile(re.escape(PREFIX.encode()) + rb"[\w-]{43}")


def value_of(request: h11.Request, name: bytes) -> bytes:
    """Return the values of a header, joined by commas, or no bytes if there is none."""
    return b",".join(value for key, value in request.headers if key == name)


class PreviewHeaders:
    """The rules for one request to a preview."""

    def __init__(self, settings: PreviewSettings, preview: Preview, request: h11.Request) -> None:
        self._preview = preview
        self._request = request
        self._is_https = settings.is_https
        self._domain_is_shared = settings.domain != LOCALHOST
        self._origin = (b"https://" if settings.is_https else b"http://") + value_of(request, b"host").lower()
        self._inner_host = b"localhost:%d" % preview.port.number
        self._cookie_name = b"__Host-" * settings.is_https + preview.cookie_name

    def is_from_another_page(self) -> bool:
        """Return whether a page of another origin caused the request. A WebSocket's request may have only Origin."""
        if site := value_of(self._request, b"sec-fetch-site"):
            return site not in (b"same-origin", b"none")
        return value_of(self._request, b"origin") not in (b"", self._origin)

    def is_for_a_service_worker(self) -> bool:
        """Return whether the request fetches a service worker, which would outlast the preview and see its secret."""
        return bool(value_of(self._request, b"service-worker"))

    def secrets(self) -> list[bytes]:
        """Return the secret in the request's header if it has one, and otherwise those in its cookies."""
        if secret := value_of(self._request, SECRET_HEADER):
            return [secret]
        pairs = (pair.partition(b"=") for pair in self._cookies())
        return [value for name, _, value in pairs if name == self._cookie_name]

    def cookie_for(self, secret: bytes) -> Header:
        secure = b"; Secure" * self._is_https
        return b"Set-Cookie", b"%b=%b; Path=/; HttpOnly; SameSite=Strict%b" % (self._cookie_name, secret, secure)

    def _cookies(self) -> list[bytes]:
        lines = (value for name, value in self._request.headers if name == b"cookie")
        return [pair.strip() for line in lines for pair in line.split(b";") if pair.strip()]

    def for_server(self) -> list[Header]:
        """Return the headers of the request to the server, which has a connection of its own."""
        headers = [(b"Host", self._inner_host)]
        for name, value in _framed_once(self._request.headers.raw_items()):
            key = name.lower()
            is_our_token = key == b"authorization" and _TOKEN.search(value)
            if key in (b"origin", b"referer") and (value + b"/").startswith(self._origin + b"/"):
                headers.append((name, b"http://" + self._inner_host + value.removeprefix(self._origin)))
            elif not (key in _NOT_FOR_THE_SERVER or key.startswith(b"x-forwarded-") or is_our_token):
                headers.append((name, value))
        cookies = [pair for pair in self._cookies() if not OWN_COOKIE.search(pair)]
        if self._domain_is_shared:  # Another preview's script may have set the others.
            cookies = [pair for pair in cookies if self._preview.has_set_cookie(pair)]
        headers += [(b"Cookie", b"; ".join(cookies))] if cookies else []
        is_websocket = value_of(self._request, b"upgrade").lower() == b"websocket"
        return headers + (_UPGRADE if is_websocket else [(b"Connection", b"close")])

    def for_browser(self, response: h11.Response | h11.InformationalResponse) -> list[Header]:
        """Return the headers of the server's response. No cache may use it again without asking the controller."""
        headers = []
        for name, value in _framed_once(response.headers.raw_items()):
            key = name.lower()
            if key == b"set-cookie":
                headers += [(name, cookie) for cookie in self._host_only(value)]
            elif key == b"location":
                headers.append((name, self._outer_url(value)))
            elif key not in _NOT_FOR_THE_BROWSER:
                headers.append((name, value))
        if response.status_code == 101:
            return headers + _UPGRADE
        no_store = any(key == b"cache-control" and b"no-store" in value.lower() for key, value in response.headers)
        return [*headers, *_ISOLATION.items(), (b"Cache-Control", b"no-store" if no_store else b"private, no-cache")]

    def _host_only(self, cookie: bytes) -> Iterator[bytes]:
        """Yield the cookie without its Domain, or nothing if it has the name of one of ours."""
        pair, *attributes = cookie.split(b";")
        if not OWN_COOKIE.search(re.sub(rb"\s", b"", pair)):
            self._preview.note_cookie(pair)
            kept = [each for each in attributes if each.partition(b"=")[0].strip().lower() != b"domain"]
            yield b";".join([pair, *kept]).strip()

    def _outer_url(self, url: bytes) -> bytes:
        own = rb"https?://(localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1?\]):%d(?=[/?#]|$)" % self._preview.port.number
        return self._origin + url[match.end() :] if (match := re.match(own, url)) else url


def _framed_once(headers: Iterable[Header]) -> list[Header]:
    """Leave out Content-Length if the body is chunked, so that no two readers can disagree on where it ends."""
    headers = list(headers)
    is_chunked = any(name.lower() == b"transfer-encoding" for name, _ in headers)
    return [(name, value) for name, value in headers if not (is_chunked and name.lower() == b"content-length")]
