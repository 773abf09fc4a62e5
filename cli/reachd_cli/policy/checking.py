"""`reach policy check`."""

import re
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import quote

import typer

from reachd_cli.policy.options import CatalogFile, InvariantsFile
from reachd_cli.policy.printing import counted, say, told
from reachd_cli.terminal import AsJson, print_json
from reachd_controller.errors import SetupError

Finding = dict[str, Any]


def check(
    policies: Annotated[
        list[Path] | None, typer.Argument(metavar="[POLICY]...", help="By default policy.yaml.")
    ] = None,
    catalog: CatalogFile = None,
    invariants: InvariantsFile = None,
    strict: Annotated[bool, typer.Option("--strict", help="Exit 1 for a warning too.")] = False,
    form: Annotated[Literal["text", "json", "sarif"], typer.Option("--format")] = "text",
    as_json: AsJson = False,
) -> None:
    """Find mistakes: unknown names, rules that do nothing, and grants that are too open. Exits 1 for an error."""
    findings = [each for path in policies or [Path("policy.yaml")] for each in _findings(path, catalog, invariants)]
    levels = [each["level"] for each in findings]
    if as_json or form == "json":
        print_json(findings)
    elif form == "sarif":
        print_json(_sarif(findings))
    else:
        for each in findings:
            rule = f"{each['rule']}: " if each["rule"] else ""
            say(f"{each['file']}:{each['line']}: {each['level']}: {rule}{each['message']} [{each['code']}]")
        print(", ".join(counted(levels.count(level), level) for level in ("error", "warning")) + ".")
    raise typer.Exit(int("error" in levels or (strict and "warning" in levels)))


def _findings(path: Path, catalog: Path | None, invariants: Path | None) -> Iterator[Finding]:
    from reachd_controller.analysis.files import load_policy, load_tests
    from reachd_controller.analysis.invariants import prove
    from reachd_controller.analysis.lint import lint
    from reachd_controller.analysis.world import World

    def finding(file: Path, line: int, level: str, code: str, message: str, rule: str | None = None) -> Finding:
        return {"file": str(file), "line": line, "level": level, "code": code, "rule": rule, "message": message}

    world = World.load(catalog)
    path.stat()  # A file that is not there is an error, and no finding.
    try:
        policy, document = load_policy(path)
    except SetupError as error:
        for complaint in str(error).splitlines():
            placed = re.fullmatch(rf"{re.escape(str(path))}:(\d+): (.*)", complaint)
            yield finding(path, int(placed[1]) if placed else 1, "error", "invalid", placed[2] if placed else complaint)
        return
    numbers = {rule.id: number for number, rule in enumerate(policy.rules)}
    for each in lint(policy, world):
        where = (path, document.line(["rules", numbers[each.rule], *each.key])) if each.rule else (catalog or path, 1)
        yield finding(*where, each.level, each.code, each.message, each.rule)
    if invariants:
        tests, document = load_tests(invariants)
        for number, invariant in enumerate(tests.invariants):
            if (proof := prove(policy, world, invariant)).outcome != "holds":
                code, message = ("invariant", f"{told(proof.request)}. ") if proof.request else ("undecided", "")
                line = document.line(["invariants", number])
                yield finding(invariants, line, "error", code, message + proof.reason, invariant.id)


def _sarif(findings: list[Finding]) -> dict[str, Any]:
    from reachd_controller.analysis.lint import CODES

    def result(finding: Finding) -> dict[str, Any]:
        path = Path(finding["file"])
        uri = path.as_uri() if path.is_absolute() else quote(path.as_posix())
        place = {"artifactLocation": {"uri": uri}, "region": {"startLine": finding["line"]}}
        text = f"{finding['rule']}: {finding['message']}" if finding["rule"] else finding["message"]
        about = {"ruleId": finding["code"], "level": finding["level"], "message": {"text": text}}
        return about | {"locations": [{"physicalLocation": place}]}

    rules = [{"id": code, "shortDescription": {"text": text}} for code, text in CODES.items()]
    driver = {"name": "reach policy check", "version": version("reachd"), "rules": rules}
    return {"version": "2.1.0", "runs": [{"tool": {"driver": driver}, "results": list(map(result, findings))}]}
