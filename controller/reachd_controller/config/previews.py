"""The part of `reach.yaml` that says where previews of workspaces are served."""

import re
from typing import Self
from urllib.parse import urlsplit

from pydantic import model_validator

from reachd_controller.config.services import Address
from reachd_edge.files.model import FileModel, LocatedError

LOCALHOST = "localhost"
_URL = re.compile(r"(https?://\*\.localhost|https://\*(\.[a-z0-9-]+){2,})(:[1-9][0-9]{0,4})?")
_SECOND_LEVELS = ("ac", "co", "com", "edu", "go", "gov", "ne", "net", "or", "org")


class PreviewSettings(FileModel):
    """Where the previews of `workspace.preview` are served. Each has a host name of its own.

    By default they are at `http://*.localhost`, on a loopback port that is opened for the first preview, so only a
    browser on the controller's machine reaches them. A preview is served by the controller that holds its workspace, so
    with several controllers, give each a `url` of its own.
    """

    listen: Address | None = None
    """The host and port to listen on. The default is a free port on loopback."""
    url: str | None = None
    """The URL at which browsers reach `listen`, with `*` for each preview's name, such as
    `https://*.example-previews.net`. It must be HTTPS, unless its host is `*.localhost`. If `tls` is set, an HTTPS URL
    is served with that certificate, which must then cover the wildcard. Otherwise put a proxy that keeps `Host` in
    front.

    The domain must not share a registered domain with the console, whose cookies a page could otherwise replace. Use
    one that serves nothing else. Previews under it get only the cookies that their own servers have set, because a
    script can set a cookie for the whole domain. Other previews' scripts can still read such a cookie, unless the
    domain is on the Public Suffix List.
    """

    @model_validator(mode="after")
    def _url_has_a_wildcard(self) -> Self:
        if self.url is not None and not _URL.fullmatch(self.url):
            raise LocatedError(["url"], "write https://*.DOMAIN or http://*.localhost, with a port if need be")
        if self.url and not self.listen:
            raise LocatedError(["url"], "also give `listen`, the address that this URL leads to")
        return self

    @property
    def domain(self) -> str:
        """The domain under which each preview has its name."""
        return (urlsplit(self.url or "").hostname or LOCALHOST).removeprefix("*.")

    @property
    def is_https(self) -> bool:
        return (self.url or "").startswith("https:")

    def shares_cookies_with(self, host: str) -> bool:
        """Return whether a preview's page might set a cookie for this host. Each name under `localhost` is a site."""
        return self.domain != LOCALHOST and _registered_domain(self.domain) == _registered_domain(host)


def _registered_domain(host: str) -> list[str]:
    """Return the last two labels of a name, or the last three of one such as `example.co.uk`."""
    labels = host.rstrip(".").split(".")
    return labels[-3:] if len(labels) > 2 and len(labels[-1]) == 2 and labels[-2] in _SECOND_LEVELS else labels[-2:]
