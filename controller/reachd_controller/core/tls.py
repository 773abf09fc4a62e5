"""Loads the certificate with which the controller serves HTTP."""

import ssl

from reachd_controller.base.errors import SetupError
from reachd_controller.core.rulebook import Rulebook


def tls_context(rulebook: Rulebook) -> ssl.SSLContext | None:
    """Return an HTTP server's TLS context, or None if `tls` is not configured. Raises `SetupError`."""
    if (tls := rulebook.config.tls) is None:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        for name in filter(None, (tls.key, tls.certificate, tls.client_ca)):
            rulebook.path(name).read_bytes()  # ssl's own error does not name the file.
        context.load_cert_chain(rulebook.path(tls.certificate), rulebook.path(tls.key), password="")
        if tls.client_ca:
            context.load_verify_locations(rulebook.path(tls.client_ca))
            context.verify_mode = ssl.CERT_REQUIRED
    except ssl.SSLError as error:
        raise SetupError(
            f"The files under `tls` in {rulebook.config_path} cannot be used ({error.reason or 'not PEM'}). "
            "They must be PEM, with an unencrypted key that matches the certificate."
        ) from None
    except OSError as error:
        raise SetupError(f"Cannot read {error.filename}: {error.strerror}.") from None
    return context
