"""The files that the policy commands take."""

from pathlib import Path
from typing import Annotated

import typer

PolicyFile = Annotated[Path, typer.Argument(metavar="POLICY")]
CatalogFile = Annotated[
    Path | None,
    typer.Option(
        "--catalog", "--config", "-c", help="An exported catalog, or reach.yaml. By default what is built in."
    ),
]
InvariantsFile = Annotated[
    Path | None, typer.Option("--invariants", metavar="FILE", help="Also check this file's invariants.")
]
