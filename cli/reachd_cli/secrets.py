"""Implements `reach secrets`, which manages the values in the encrypted store."""

import getpass
import sys
from typing import Annotated

import typer

from reachd_cli import operating_system
from reachd_cli.connection import EnvFile, LocalConfig, admin_session, call_admin, list_by_default
from reachd_cli.terminal import AsJson, CommandError, local_time, print_json, print_table
from reachd_cli.text_files import decode

SecretName = Annotated[str, typer.Argument(help="One of `secrets` in reach.yaml, with `stored: true`.")]

app = typer.Typer(help="List secrets, and set or delete those in the encrypted store. No command shows a value.")


def list_secrets(
    context: typer.Context, config: LocalConfig = None, env_file: EnvFile = None, as_json: AsJson = False
) -> None:
    """List secrets, with where each comes from and the targets that may use it."""
    found = call_admin(env_file, config, "secrets.list")["secrets"]
    rows = [
        (
            each["name"],
            each["source"],
            ", ".join(each["targets"]),
            local_time(each["set_at"]) if each["set_at"] else "not yet" if each["source"] == "stored" else "",
        )
        for each in found
    ]
    print_json(found) if as_json else print_table(["name", "source", "targets", "set"], rows, "No secrets.")


list_by_default(app, list_secrets)


@app.command("set")
def set_secret(name: SecretName, config: LocalConfig = None, env_file: EnvFile = None, as_json: AsJson = False) -> None:
    """Store or replace a value, which is read from standard input and encrypted before it is sent.

    The value is UTF-8 text of 4 to 16,384 characters. At a terminal, the command asks for it without showing it. With
    `-c reach.yaml`, it needs no running controller. The next call that needs the secret uses the new value.
    """
    from reachd._secrets import MAX_SECRET_CHARACTERS, checked, seal

    try:
        given = (
            getpass.getpass(f"{name}: ")
            if operating_system.is_terminal(sys.stdin)
            else decode(sys.stdin.buffer.read(8 * MAX_SECRET_CHARACTERS), "-")
        )
        value = checked(given)
    except (LookupError, ValueError):
        raise CommandError(
            f"Give the value on standard input, as UTF-8 text of 4 to {MAX_SECRET_CHARACTERS} characters."
        ) from None
    with admin_session(env_file, config) as admin:
        done = admin("secrets.set", name=name, sealed=seal(admin("secrets.list")["public_key"], name, value))
    print_json(done) if as_json else print(f"Set {name}. The next call uses it.")


@app.command()
def delete(name: SecretName, config: LocalConfig = None, env_file: EnvFile = None, as_json: AsJson = False) -> None:
    """Delete a stored value."""
    done = call_admin(env_file, config, "secrets.delete", name=name)
    print_json(done) if as_json else print(f"Deleted {name}.")
