"""Writes results as JUnit XML, which CI systems can show."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, NamedTuple
from xml.etree import ElementTree

import typer

from reachd._escaping import visible

JunitFile = Annotated[Path | None, typer.Option("--junit", metavar="FILE", help="Also write the results as JUnit XML.")]


class Result(NamedTuple):
    """The outcome of one test case. `group` becomes its JUnit class name."""

    group: str
    name: str
    outcome: Literal["passed", "failure", "error", "skipped"] = "passed"
    message: str = ""


def write(path: Path, name: str, results: Sequence[Result]) -> None:
    """Write the results to `path` as one test suite called `name`."""
    counts = {"failures": "failure", "errors": "error", "skipped": "skipped"}
    totals = {key: str(sum(each.outcome == outcome for each in results)) for key, outcome in counts.items()}
    suites = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(suites, "testsuite", totals, name=name, tests=str(len(results)))
    for each in results:
        case = ElementTree.SubElement(suite, "testcase", classname=visible(each.group), name=visible(each.name))
        if each.outcome != "passed":
            text = visible(each.message, keep="\n")
            ElementTree.SubElement(case, each.outcome, message=text.partition("\n")[0]).text = text
    path.parent.mkdir(parents=True, exist_ok=True)
    ElementTree.ElementTree(suites).write(path, "utf-8", xml_declaration=True)
