"""Implements `reach import`, which drafts declarations of services for an operator to review and include."""

import asyncio
import io
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from reachd._escaping import visible
from reachd_cli.terminal import AsJson, CommandError, print_json, print_table
from reachd_edge.files.text import decode

if TYPE_CHECKING:
    from reachd_adapters.http.importing import Proposal

_MAX_JSON_BYTES = 64 * 1024 * 1024
_REVIEW_HEADER = (
    "# Review this before you include it: a model reads each description, and policy relies on each risk.\n"
)

Source = Annotated[Path, typer.Argument(metavar="FILE", help="The file to import, in JSON or YAML.")]
TargetName = Annotated[str, typer.Option("--name", help="The target's name. Its actions are NAME.OPERATION.")]
Only = Annotated[list[str] | None, typer.Option(metavar="PATTERN", help="Import only operations whose names match.")]
Out = Annotated[Path | None, typer.Option("--out", "-o", help="A new file to write, in place of standard output.")]

app = typer.Typer(help="Propose actions from an API's description, or from MCP servers.", no_args_is_help=True)


@app.command()
def openapi(
    source: Source,
    name: TargetName,
    url: Annotated[
        str | None, typer.Option(help="The API's address. The default is the document's first server.")
    ] = None,
    only: Only = None,
    low_reads: Annotated[bool, typer.Option("--low-reads", help="Give each GET and HEAD the risk `low`.")] = False,
    out: Out = None,
    as_json: AsJson = False,
) -> None:
    """Declare the operations of an OpenAPI 3 document, each as `dangerous`.

    This writes a declaration for you to review and list under `include` in `adapters.http`, and names what it had to
    leave out. References must stay within the document. A schema is cut where it recurses or is ten levels deep, and
    loses `not`, `if` and patterns with lookaround. An operation is left out if it is only on another server than the
    document's first, or than `--url`.
    """
    from reachd_adapters.http.importing import from_openapi

    _propose(source, lambda document: from_openapi(document, name, url, only or (), low_reads=low_reads), out, as_json)


@app.command()
def tools(
    source: Source,
    name: TargetName,
    url: Annotated[str, typer.Option(help="The API's address. Each tool is a POST to its name under this.")],
    only: Only = None,
    out: Out = None,
    as_json: AsJson = False,
) -> None:
    """Declare the functions of a tools.json in OpenAI's or Anthropic's form, each as `dangerous`.

    Such a file says nothing about requests, so each function becomes a POST to its own name. This writes a declaration
    for you to review and list under `include` in `adapters.http`, and names what it had to leave out.
    """
    from reachd_adapters.http.importing import from_tools

    _propose(source, lambda document: from_tools(document, name, url, only or ()), out, as_json)


def _read(source: Path) -> Any:
    """Parse a JSON or YAML file.

    JSON is YAML too, but published descriptions are large, and JSON's own parser is far faster.
    """
    from reachd_edge.files.document import Document, read

    if source.suffix.lower() != ".json":
        return json.loads(json.dumps(Document(source, read(source)).data, default=str, skipkeys=True))
    text = decode(read(source, max_bytes=_MAX_JSON_BYTES), source)
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise CommandError(f"{source}:{error.lineno}: this is not JSON: {error.msg}.") from None
    except (ValueError, RecursionError):
        raise CommandError(f"{source} is not JSON in UTF-8, or is nested too deeply.") from None


def _propose(source: Path, make: Callable[[Any], "Proposal"], out: Path | None, as_json: bool) -> None:
    from reachd_adapters.web.placeholders import secrets_in
    from reachd_edge.files.model import NAME

    try:
        proposal = make(_read(source))
    except ValueError as error:
        raise CommandError(f"{source}: {error}.") from None
    if not NAME.fullmatch(proposal.name):
        raise CommandError("A target's name is ASCII letters, digits and _ . : @ / -.")
    for note in proposal.notes:
        print(visible(note), file=sys.stderr)
    if not (actions := proposal.api["actions"]):
        raise CommandError(
            f"{source} has nothing that can be declared{', among what --only chose' * bool(proposal.only)}."
        )
    declared = {proposal.name: proposal.api}
    text = json.dumps(declared, indent=2) + "\n" if as_json else _as_yaml(declared)
    if out:
        with out.open("x", encoding="utf-8") as file:
            file.write(text)
    else:
        print(text, end="")
    hints = [f"adapters: {{http: {{include: [{out.name if out else 'FILE'}]}}}}"]
    for secret in secrets_in({key: value for key, value in proposal.api.items() if key != "actions"}):
        hints.append(f"secrets: {{{secret}: {{stored: true, targets: [{proposal.name}]}}}}")
    print(f"Declared {len(actions)} actions. Review them, and add to reach.yaml:", *hints, sep="\n  ", file=sys.stderr)


def _as_yaml(declared: dict[str, Any]) -> str:
    """Return declarations as YAML, with invisible characters escaped so that a reviewer sees all of them."""
    from ruamel.yaml import YAML

    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style, yaml.width, yaml.sort_base_mapping_type_on_output = None, 120, False  # type: ignore[assignment]
    yaml.dump(json.loads(json.dumps(declared)), text)  # The copy shares no parts, so YAML writes no aliases.
    return _REVIEW_HEADER + visible(text.getvalue(), keep="\n")


@app.command()
def mcp(
    servers: Annotated[
        list[str] | None,
        typer.Argument(metavar="[SERVER]...", help="The servers to import. The default is all of them."),
    ] = None,
    config: Annotated[Path, typer.Option("--config", "-c", help="The configuration file.")] = Path("reach.yaml"),
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", help="The file of pins. The default is mcp-tools.yaml, beside the configuration."),
    ] = None,
    check: Annotated[bool, typer.Option("--check", help="Write nothing, and exit 1 if a tool has changed.")] = False,
    as_json: AsJson = False,
) -> None:
    """Start the configured MCP servers, and pin their tools. One that is new or has changed is `dangerous`.

    Importing again keeps your review of the tools that have not changed. The exit code is 1 if a server fails or, with
    `--check`, if a pinned tool has changed or is gone.
    """
    from reachd_adapters import Failure
    from reachd_adapters.mcp.pinning import propose
    from reachd_adapters.mcp.settings import Servers
    from reachd_controller.app.features import loader
    from reachd_controller.app.mcp_listing import list_tools
    from reachd_controller.base.errors import suggest
    from reachd_controller.config.adapters import included
    from reachd_edge.files.document import Document, read

    book, out = loader.load(config, with_policy=False), out or config.with_name("mcp-tools.yaml")
    settings = book.adapters["mcp"].settings if "mcp" in book.adapters else None
    if not (isinstance(settings, Servers) and settings.enabled):
        raise CommandError(f"{config} names no MCP server. Add `adapters: {{mcp: {{mcpServers: ...}}}}`.")
    for name in set(servers or ()) - settings.enabled.keys():
        raise CommandError(f"There is no server {name}. {suggest(name, settings.enabled)}")
    earlier = Document(out, read(out) if out.exists() else b"")
    if (kept := earlier.validate(Servers, earlier.data)).servers or (earlier.data.keys() - {"tools"}):
        raise CommandError(f"{out} holds more than pins, and would be replaced. Choose another file with --out.")

    pins, report = dict(earlier.data.get("tools", {})), []
    chosen = {name: settings.enabled[name] for name in servers or settings.enabled}
    for name, listed in asyncio.run(list_tools(book, chosen)).items():
        if isinstance(listed, Failure):
            report.append({"server": name, "tool": None, "status": "failed", "message": listed.message})
            continue
        pins[name], news = propose(name, listed, (settings.tools | kept.tools).get(name, {}))
        report += [{"server": name, "tool": tool, "status": status} for tool, status in news.items()]
    if not check and pins != earlier.data.get("tools", {}):
        draft = out.with_name(f".{out.name}.new")
        draft.write_text(_as_yaml({"tools": pins}), "utf-8")
        draft.replace(out)

    rows = [(each["server"], each["tool"], each.get("message", each["status"])) for each in report]
    print_json(report) if as_json else print_table(["server", "tool", "status"], rows, "They have no tools.")
    if out.exists() and out.resolve() not in [path.resolve() for path in included(config, book.config.adapters["mcp"])]:
        print(f"Review {out}, and add `include: [{out.name}]` under adapters.mcp in {config}.", file=sys.stderr)
    bad = ("failed", "changed", "gone") if check else ("failed",)
    raise typer.Exit(int(any(each["status"] in bad for each in report)))
