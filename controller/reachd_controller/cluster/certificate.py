"""The certificate with which controllers authenticate each other."""

from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from reachd_controller.base.errors import SetupError
from reachd_edge.files.private import write_private

NAME = "reachd-cluster"
FILE_NAME = "cluster.pem"


def load(folder: Path, *, may_create: bool) -> bytes:
    """Return the certificate and its key as PEM, from the folder of the keys. Raises `SetupError`."""
    path = folder / FILE_NAME
    try:
        if may_create and not path.exists():
            write_private(path, _new(), replace=False)
        pem = path.read_bytes()
        x509.load_pem_x509_certificate(pem)
        serialization.load_pem_private_key(pem, None)
    except FileNotFoundError:
        raise SetupError(f"{path} is missing. `reach keys create` makes one, which every controller needs.") from None
    except OSError as error:
        raise SetupError(f"Cannot use {path}: {error.strerror}.") from None
    except ValueError:
        raise SetupError(f"{path} is damaged. Stop every controller, and delete it.") from None
    return pem


def _new() -> str:
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string(f"CN={NAME}")
    always = datetime(2000, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, tzinfo=UTC)
    draft = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), *always)
    signed = draft.add_extension(x509.SubjectAlternativeName([x509.DNSName(NAME)]), False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return (signed.public_bytes(pem) + secret).decode()
