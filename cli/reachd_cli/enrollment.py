"""Creates enrollment codes, for one edge or for each edge in a CSV file."""

import base64
import csv
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from nacl.signing import SigningKey

from reachd_cli import controller_package
from reachd_cli.connection import AdminCall, admin_session
from reachd_cli.terminal import print_json

_COLUMNS = ("edge", "code", "expires_at")


def create_code(admin: AdminCall, name: str, minutes: float) -> dict[str, Any]:
    """Register an edge with the controller, and return the result with the edge's single-use `code` added."""
    key = SigningKey.generate()  # The private key is never sent. The controller learns only the public key.
    added = admin("edges.create", name=name, code_key=bytes(key.verify_key).hex(), lifetime_s=minutes * 60)
    keys = base64.urlsafe_b64encode(bytes(key) + bytes.fromhex(added["controller_key"])).decode().rstrip("=")
    return {**added, "code": f"{name}.{keys}"}


def create_codes_from_csv(path: Path, minutes: float, env_file: Path | None, *, as_json: bool) -> None:
    """Create and print a code for each edge in a CSV file.

    An edge that has a key or was revoked is skipped, so the file can grow and be given again.
    """
    with admin_session(env_file, None) as admin:
        known = admin("edges.list")
        names = controller_package.read_edge_names(path, reserved=("local", known["broker"]["username"]))
        settled = {each["name"] for each in known["edges"] if each["key"] or each["status"] == "revoked"}
        codes = (create_code(admin, name, minutes) for name in names if name not in settled)
        print_json(list(codes)) if as_json else _print_csv(codes)
    if renewed := len({each["name"] for each in known["edges"]}.intersection(names) - settled):
        print(f"Invited before, and only the new code holds: {renewed} of {len(names)}.", file=sys.stderr)
    if left := len(settled.intersection(names)):
        print(f"Enrolled or revoked already, and given no code: {left} of {len(names)}.", file=sys.stderr)


def _print_csv(codes: Iterable[dict[str, Any]]) -> None:
    """Print each row as its code is created, so that a failure loses no earlier code."""
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(_COLUMNS)
    writer.writerows((each["name"], each["code"], each["expires_at"]) for each in codes)
