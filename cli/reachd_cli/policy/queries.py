"""Implements `reach policy explain` and `reach policy matrix`."""

import csv
import dataclasses
import re
import sys
from typing import Annotated, Any, Literal

import typer
from pydantic import ValidationError

from reachd._escaping import visible
from reachd_cli.calls import ArgsJson, TargetAndArgs, TargetName, parse_target_and_args
from reachd_cli.connection import Priority
from reachd_cli.policy.options import CatalogFile, PolicyOrNextArgument
from reachd_cli.policy.printing import describe_request, pluralize, print_escaped
from reachd_cli.policy.sources import locate, split_policy
from reachd_cli.terminal import AsJson, CommandError, csv_cell, print_json, print_table


def explain(
    policy_file: PolicyOrNextArgument = None,
    action: Annotated[str | None, typer.Argument(metavar="ACTION", help="The action, such as sandbox.run.")] = None,
    words: TargetAndArgs = None,
    principal: Annotated[
        str | None, typer.Option(help="The principal that asks, with its roles from the catalog.")
    ] = None,
    roles: Annotated[
        list[str] | None, typer.Option("--role", help="A role of the principal, in place of the catalog's. Repeatable.")
    ] = None,
    user: Annotated[str | None, typer.Option(help="The user on whose behalf the principal asks.")] = None,
    user_roles: Annotated[
        list[str] | None, typer.Option("--user-role", help="A role of the user, in place of the catalog's. Repeatable.")
    ] = None,
    labels: Annotated[
        list[str] | None, typer.Option("--label", metavar="KEY=VALUE", help="A label of the target.")
    ] = None,
    risk: Annotated[
        Literal["low", "write", "dangerous"] | None, typer.Option(help="The risk of an unknown action.")
    ] = None,
    priority: Priority = "normal",
    target: TargetName = None,
    args: ArgsJson = "{}",
    every: Annotated[bool, typer.Option("--all", help="Also show the rules about other actions.")] = False,
    catalog: CatalogFile = None,
    as_json: AsJson = False,
) -> None:
    """Decide one request, and say why each rule does or does not apply.

    Say who asks with `--principal` or `--role`. Nothing runs, and it exits 0 whatever the decision is.
    """
    from reachd_controller.analysis import cases, files, reasons
    from reachd_controller.app.static_catalogs import load_static_catalog
    from reachd_edge.files.model import LocatedError

    if not (principal or roles):
        raise CommandError("Say who asks, with --principal or --role.")
    if not all("=" in label for label in labels or ()):
        raise CommandError("Write a label as KEY=VALUE.")
    given, words = split_policy([policy_file, action, *(words or ())])
    if not words:
        raise CommandError("Say which action is asked for, such as sandbox.run.")
    action, (path, catalog, _) = words.pop(0), locate(given, catalog)
    policy, (target, arguments) = files.load_policy(path)[0], parse_target_and_args(words, target, args)
    who = {"principal": principal, "roles": roles, "user": user, "user_roles": user_roles}
    what = {
        "action": action,
        "target": target,
        "labels": dict(each.split("=", 1) for each in labels or ()),
        "risk": risk,
    }
    try:
        case = cases.Case.model_validate(
            {key: it for key, it in (who | what).items() if it} | {"args": arguments, "priority": priority}
        )
        verdict = cases.evaluate(policy, load_static_catalog(catalog), case)
    except LocatedError as error:
        raise CommandError(f"{str(error)[0].upper()}{str(error)[1:]}") from None
    except ValidationError as error:
        raise CommandError(
            f"{error.errors()[0]['loc'][0]}: {error.errors()[0]['msg'].removeprefix('Value error, ')}."
        ) from None

    shown = [] if verdict.fault else [rule for rule in policy.rules if every or as_json or rule.matches_action(action)]
    parts, request = [reasons.explain_rule(rule, verdict.query) for rule in shown], cases.as_case(verdict.query)
    if as_json:
        answer = {"decision": verdict.decision, "reason": verdict.reason(policy), "request": request}
        print_json(answer | {"rules": [part._asdict() for part in parts]})
        return
    print_escaped(f"{describe_request(request)}\n\n{verdict.decision}: {verdict.reason(policy)}\n")
    if not verdict.fault:
        rows = [(part.rule, part.effect, "yes" if part.applies else "no", part.why) for part in parts]
        print_table(["rule", "effect", "applies", "why"], rows, "No rule is about this action.")
        if parts and len(parts) < len(policy.rules):
            print(f"Not shown: {pluralize(len(policy.rules) - len(parts), 'rule')} about other actions.")


def matrix(
    policy_file: PolicyOrNextArgument = None,
    action: Annotated[str, typer.Argument(help="Show only who may call this action. Use * for any text.")] = "*",
    words: TargetAndArgs = None,
    who: Annotated[str, typer.Option(help="Only this principal or user; with no catalog, this role.")] = "*",
    target: TargetName = None,
    args: ArgsJson = "{}",
    form: Annotated[
        Literal["table", "markdown", "csv", "json"],
        typer.Option("--format", help="Print a table, markdown, csv or json."),
    ] = "table",
    catalog: CatalogFile = None,
    as_json: AsJson = False,
) -> None:
    """List who may do what on which targets, and on what terms.

    There is a row for each grant, with the approvals and denials that may apply to it. Given arguments, as in
    `rover.drive speed=0.9`, it shows only the grants that could allow them. With no catalog it takes one role at a
    time.
    """
    from reachd_controller.analysis import files
    from reachd_controller.analysis import matrix as grants
    from reachd_controller.app.static_catalogs import load_static_catalog
    from reachd_controller.base.errors import suggest

    given, words = split_policy([policy_file, None if action == "*" and not words else action, *(words or ())])
    action, (path, catalog, _) = words.pop(0) if words else "*", locate(given, catalog)
    policy, (target, arguments) = files.load_policy(path)[0], parse_target_and_args(words, target, args)
    known = load_static_catalog(catalog)
    names: list[tuple[str, str | None, Any]] = [
        ("action", action, known.actions),
        ("target", target, known.targets),
        ("principal or user", who, known.principals | known.users),
    ]
    for kind, name, existing in names if known.is_known else ():
        if name and "*" not in name and name not in existing:
            raise CommandError(f"There is no {kind} {name}. {suggest(name, existing)}")
    rows = grants.matrix(policy, known, who, action, target or "*", arguments)
    headings = [each.name for each in dataclasses.fields(grants.Row)]
    lines = [[" ".join(it) if isinstance(it, tuple) else it for it in dataclasses.astuple(row)] for row in rows]
    if as_json or form == "json":
        print_json(rows)
    elif form == "csv":
        csv.writer(sys.stdout, lineterminator="\n").writerows([headings, *(map(csv_cell, line) for line in lines)])
    elif form == "markdown":
        for line in (headings, ["---"] * len(headings), *lines):
            print("|", " | ".join(re.sub(r"[\\`*_\[\]<>|&~]", r"\\\g<0>", visible(it)) for it in line), "|")
    else:
        apart = [[line[0], name, *line[2:]] for line in lines for name in line[1].split()]
        filled = [at for at in range(len(headings)) if any(line[at] for line in apart)]
        print_table([headings[at] for at in filled], ([line[at] for at in filled] for line in apart), "Nobody may.")
