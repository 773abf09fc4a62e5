"""Implements `reach tokens`, which issues, lists and revokes tokens."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from reachd._tokens import PREFIX, digest_of, id_of, new_secret
from reachd_cli.connection import EnvFile, LocalConfig, call_admin, list_by_default
from reachd_cli.terminal import AsJson, local_time, print_json, print_table

app = typer.Typer(help="Issue, list and revoke tokens.")


def issue(env_file: Path | None, config: Path | None, principal: str, **args: Any) -> dict[str, Any]:
    """Create a token, and return its record with the secret under `token`.

    The secret is generated here and never sent: the controller learns only its digest.
    """
    secret = new_secret()
    token = call_admin(env_file, config, "tokens.create", principal=principal, digest=digest_of(secret), **args)
    return {**token, "token": secret}


@app.command()
def create(
    principal: Annotated[str, typer.Argument(help="The principal that it identifies, from reach.yaml.")],
    days: Annotated[float, typer.Option(help="Days until it expires.")] = 90,
    note: Annotated[str, typer.Option(help="A note on what the token is for.")] = "",
    config: LocalConfig = None,
    env_file: EnvFile = None,
    as_json: AsJson = False,
) -> None:
    """Issue a token. It is printed once. Without -c, you cannot approve what is asked with it.

    The command makes the secret, and sends the controller only its SHA-256.
    """
    token = issue(env_file, config, principal, lifetime_s=days * 86400, note=note)
    if as_json:
        print_json(token)
    else:
        print(f"Token {token['id']} for {principal} expires at {local_time(token['expires_at'])}.", file=sys.stderr)
        print(token["token"])
    if issuers := ", ".join(token.get("issued_by", ())):
        print(
            f"Its issuer ({issuers}) counts as a requester of all that is asked with it, and cannot approve that. "
            "A token that is issued with -c has no issuer.",
            file=sys.stderr,
        )


def list_tokens(
    context: typer.Context, config: LocalConfig = None, env_file: EnvFile = None, as_json: AsJson = False
) -> None:
    """List tokens."""
    found = call_admin(env_file, config, "tokens.list")["tokens"]
    print_json(found) if as_json else _print(found)


list_by_default(app, list_tokens)


@app.command()
def revoke(
    token_id: Annotated[str, typer.Argument(metavar="ID", help="An id from `reach tokens list`, or the token itself.")],
    config: LocalConfig = None,
    env_file: EnvFile = None,
    as_json: AsJson = False,
) -> None:
    """Revoke a token for good. This takes effect within a second, also for queued tasks and open watches."""
    token_id = id_of(digest_of(token_id)) if token_id.startswith(PREFIX) else token_id
    token = call_admin(env_file, config, "tokens.revoke", token_id=token_id)
    print_json(token) if as_json else _print([token])


def _print(found: list[Mapping[str, Any]]) -> None:
    rows = [
        (
            it["id"],
            it["principal"],
            it["status"],
            local_time(it["expires_at"]),
            ", ".join(it.get("issued_by", ())),
            it["note"],
        )
        for it in found
    ]
    print_table(["id", "principal", "status", "expires", "issued by", "note"], rows, "No tokens.")
