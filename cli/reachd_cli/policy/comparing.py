"""`reach policy diff`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from reachd_cli.policy.options import CatalogFile, InvariantsFile
from reachd_cli.policy.printing import say, told
from reachd_cli.terminal import AsJson, Problem, plain, print_json

if TYPE_CHECKING:
    from reachd_controller.analysis.diff import Change

_MOST_ACTIONS = 8


def diff(
    old: Annotated[Path, typer.Argument()],
    new: Annotated[Path, typer.Argument()],
    catalog: CatalogFile = None,
    old_catalog: Annotated[Path | None, typer.Option(help="Also compare this catalog with --catalog.")] = None,
    invariants: InvariantsFile = None,
    as_json: AsJson = False,
) -> None:
    """Show all that NEW allows and OLD does not, each with a request that proves it, and what it allows no longer.

    Exits 0 if nothing is wider, 1 if something is, and 2 if that cannot be decided.
    """
    from reachd_controller.analysis.diff import compare
    from reachd_controller.analysis.files import load_policy, load_tests
    from reachd_controller.analysis.invariants import prove
    from reachd_controller.analysis.world import World

    if old_catalog and not catalog:
        raise Problem("With --old-catalog, give the new one as --catalog.")
    before, after, world = load_policy(old)[0], load_policy(new)[0], World.load(catalog)
    proofs = [prove(after, world, each) for each in (load_tests(invariants)[0].invariants if invariants else ())]
    found = compare(before, after, world, World.load(old_catalog) if old_catalog else None)
    found.undecided += [f"Invariant {each.invariant}: {each.reason}" for each in proofs if each.outcome == "undecided"]
    broken = [(each, each.request) for each in proofs if each.request]
    if as_json:
        print_json(plain(found) | {"invariants": proofs})
    else:
        for heading, changes in (("WIDER", found.wider), ("narrower", found.narrower)):
            for change in changes:
                _show(heading, change)
        for proof, request in broken:
            say(f"BROKEN: invariant {proof.invariant}\n  {told(request)}\n  {proof.reason}\n")
        for doubt in found.undecided:
            say(f"UNDECIDED: {doubt}\n")
        unknown = [each.request["args"] for each in found.wider if each.request["action"] not in world.actions]
        if any(isinstance(value, list) for args in unknown for value in args.values()):
            print("An argument of an unknown action could be a list. With --catalog, it has its real type.")
        verdict = (
            f"{len(found.wider)} wider" if found.wider else "Perhaps wider" if found.undecided else "Nothing is wider"
        )
        print(f"{verdict}; {len(found.narrower)} narrower{', and the list is cut there' * found.truncated}.")
    raise typer.Exit(1 if found.wider or broken else 2 if found.undecided else 0)


def _show(heading: str, change: "Change") -> None:
    cause = f"rule {change.rule}{', with the change of catalog' * change.by_catalog}"
    say(f"{heading}: {change.kind.replace('_', ' ')} ({cause})\n  {told(change.request)}")
    if change.other_request:
        say(f"  no longer shares its rate with: {told(change.other_request)}")
    for name, side in (("old", change.old), ("new", change.new)):
        say(f"  {name}: {side['decision']}. {side['reason']}")
    if others := change.actions[1:]:
        more = f", and {len(others) - _MOST_ACTIONS} more" if len(others) > _MOST_ACTIONS else ""
        say(f"  also for: {', '.join(others[:_MOST_ACTIONS])}{more}")
    print()
