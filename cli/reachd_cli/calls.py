"""Implements `reach call`, `reach actions` and `reach catalog`, and parses an action's arguments for other commands."""

import json
import sys
from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any

import typer

from reachd import Action, Grant
from reachd._arguments import parse as parse_arguments
from reachd._escaping import visible
from reachd_cli.connection import (
    AsUser,
    Callback,
    Deadline,
    EnvFile,
    Job,
    LocalConfig,
    NoWait,
    Priority,
    RequestId,
    TraceId,
    call_admin,
    connect,
)
from reachd_cli.terminal import AsJson, CommandError, pretty_json, print_json, print_table
from reachd_cli.text_files import decode

_SHOWN_SCHEMA_KEYS = ("type", "enum", "minimum", "maximum", "default")

ActionName = Annotated[str, typer.Argument(help="The action's name. `reach actions` lists them.")]
TargetAndArgs = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[TARGET] [NAME=VALUE]...",
        help="The target, which may be left out if only one offers the action, and the arguments. "
        "A value is read as JSON if it can be, and otherwise as text. For digits as text, write id='\"7\"'.",
    ),
]
TargetName = Annotated[str | None, typer.Option("--target", help="The same as TARGET.")]
ArgsJson = Annotated[
    str,
    typer.Option(
        "--args", metavar="JSON", help="The arguments as one JSON object. @FILE reads a file, and - standard input."
    ),
]

catalog = typer.Typer(
    help="Export the catalog: the actions, targets and callers that policy refers to.", no_args_is_help=True
)


def call(
    action: ActionName,
    words: TargetAndArgs = None,
    target: TargetName = None,
    args: ArgsJson = "{}",
    summary: Annotated[bool, typer.Option("--summary", help="Print the short form that a model would get.")] = False,
    request_id: RequestId = None,
    priority: Priority = "normal",
    deadline: Deadline = None,
    job: Job = None,
    trace_id: TraceId = None,
    callback: Callback = None,
    no_wait: NoWait = False,
    user: AsUser = None,
    env_file: EnvFile = None,
    as_json: AsJson = False,
) -> None:
    """Call any action, and print its result.

    The exit code is 1 if the request is refused, fails or waits for approval.
    """
    with connect(env_file, user, job) as reach:
        options: dict[str, Any] = {
            "request_id": request_id,
            "priority": priority,
            "deadline_s": deadline,
            "callback": callback,
        }
        task = reach.call(
            action,
            *parse_target_and_args(words, target, args),
            wait=not no_wait,
            summary_only=summary,
            trace_id=trace_id,
            **options,
        )
    if as_json:
        print_json(task)
    else:
        print(task.id if no_wait else visible(task.summary) if summary else pretty_json(task.result))


def parse_target_and_args(words: list[str] | None, target: str | None, args: str) -> tuple[str | None, dict[str, Any]]:
    """Return the target and the arguments that a command line gives.

    The first word is the target if it has no `=` and --target is absent. `args` is the value of --args, which the
    NAME=VALUE words add to.
    """
    pairs = list(words or ())
    if pairs and "=" not in pairs[0] and not target:
        target = pairs.pop(0)
    return target, _arguments(args, pairs)


def _arguments(source: str, pairs: list[str]) -> dict[str, Any]:
    if source == "-" or source.startswith("@"):
        content = sys.stdin.buffer.read() if source == "-" else Path(source[1:]).read_bytes()
        source = decode(content, f"--args {source}")
        if not source.strip():
            raise CommandError("The input of --args is empty. For no arguments, leave it out.")
    parsed = parse_arguments(source)
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals or name in parsed:
            raise CommandError(f"Give each argument once, as NAME=VALUE; {pair} is not.")
        try:
            json.loads(text)
        except (ValueError, RecursionError):
            parsed[name] = text
        else:
            parsed |= parse_arguments(f"{{{json.dumps(name)}: {text}}}")
    return parsed


def actions(
    name: Annotated[str | None, typer.Argument(help="Describe this action in full.")] = None,
    user: AsUser = None,
    env_file: EnvFile = None,
    as_json: AsJson = False,
) -> None:
    """List the actions that policy grants you, with their targets and limits."""
    with connect(env_file, user) as reach:
        granted = [action for action in reach.actions() if name in (None, action.name)]
    if name and not granted:
        raise CommandError(f"No rule grants you an action called {name}. `reach actions` lists yours.")
    if as_json:
        print_json(granted)
    elif name:
        texts = [granted[0].returns and f"Result: {granted[0].returns}", granted[0].details]
        documentation = ["\n".join(map(visible, text.strip().splitlines())) for text in texts if text]
        print("\n\n".join([*map(_describe, granted), *documentation]))
    else:
        targets = defaultdict(list)
        for each in granted:
            targets[each.name, each.risk, "; or ".join(map(_grant_terms, each.grants))].append(each.target)
        rows = [(action, " ".join(names), risk, terms) for (action, risk, terms), names in targets.items()]
        print_table(["action", "targets", "risk", "terms"], rows, "Policy grants you nothing.")


def _grant_terms(grant: Grant) -> str:
    terms = [f"{name} {json.dumps(bound, ensure_ascii=False)}" for name, bound in grant.bounds.items()]
    terms += [grant.rate] if grant.rate else []
    terms += [f"up to {grant.priority}"] if grant.priority != "normal" else []
    terms += ["with approval"] if grant.needs_approval else []
    return ", ".join(terms) or "freely"


def _describe(action: Action) -> str:
    lines = [f"{action.name} on {action.target} (risk {action.risk})", f"  {action.description}"]
    lines += [f"  {action.target_description}"] if action.target_description else []
    for name, schema in action.schema.get("properties", {}).items():
        facts = [f"{key} {json.dumps(value)}" for key, value in schema.items() if key in _SHOWN_SCHEMA_KEYS]
        facts += ["required"] if name in action.schema.get("required", ()) else []
        lines.append(f"    {name} ({', '.join(facts)}) {schema.get('description', '')}".rstrip())
    lines += [f"  rule {grant.rule}: {_grant_terms(grant)}" for grant in action.grants]
    lines.append(f"  example: {json.dumps(action.example)}")
    return "\n".join(map(visible, lines))


@catalog.command()
def export(config: LocalConfig = None, env_file: EnvFile = None, as_json: AsJson = True) -> None:
    """Print every action, target, principal and user as one JSON document.

    Give the output to `reach policy` as `-c` where the store is not available, as in CI. A checkout has no store, and
    so knows no device on another machine.
    """
    print_json(call_admin(env_file, config, "catalog.export"))
