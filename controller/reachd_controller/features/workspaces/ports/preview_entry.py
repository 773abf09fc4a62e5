"""The page at which a preview's link arrives. It exchanges the link's secret for a cookie.

The secret is in the link's fragment, which a browser puts in no request and no Referer. The page takes it out of the
history before any page of the sandbox is loaded.
"""

import base64
import hashlib

_SCRIPT = b"""
const secret = location.hash.slice(1);
history.replaceState(null, "", location.pathname);
fetch(location.pathname, {method: "POST", headers: {"X-Reach-Preview": secret}}).then(async (reply) => {
  if (reply.ok) location.replace("/");
  else document.body.textContent = await reply.text();
});
"""
_SCRIPT_HASH = base64.b64encode(hashlib.sha256(_SCRIPT).digest())

PAGE = (
    b'<!doctype html><html lang="en"><title>Preview</title><link rel="icon" href="data:,">'
    b"<body><noscript>This link needs JavaScript.</noscript><script>%b</script>" % _SCRIPT
)
HEADERS = [
    (b"Content-Type", b"text/html; charset=utf-8"),
    (
        b"Content-Security-Policy",
        b"default-src 'none'; script-src 'sha256-%b'; connect-src 'self'; img-src data:; frame-ancestors 'none'"
        % _SCRIPT_HASH,
    ),
    (b"Cross-Origin-Opener-Policy", b"same-origin"),
    (b"Origin-Agent-Cluster", b"?1"),
]
