"""Implements `reach keys`, which makes and replaces the controller's keys."""

from pathlib import Path
from typing import Annotated

import typer

from reachd_cli.backups import Config
from reachd_cli.terminal import AsJson, print_json

app = typer.Typer(help="Make and replace the controller's keys.", no_args_is_help=True)


@app.command()
def create(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="The folder that `keys` will name.")],
    as_json: AsJson = False,
) -> None:
    """Write the keys of a new installation. A key that is there already is kept.

    They are `controller.key`, `secrets.key`, `audit.key` and `cluster.pem`. An existing installation must keep its own,
    which `reach move-state` copies.
    """
    from reachd_controller.app import key_records

    written = key_records.create(folder)
    if as_json:
        print_json({"files": [str(path) for path in written]})
    else:
        print(f"Wrote {', '.join(path.name for path in written) or 'nothing'} in {folder}.")


@app.command()
def accept(
    name: Annotated[str, typer.Argument(help="controller.key, secrets.key or audit.key.")],
    config: Config = Path("reach.yaml"),
    as_json: AsJson = False,
) -> None:
    """Give up a key, and use the one that is now in its place, or a new one if there is none.

    Stop every controller first. The store records the fingerprint of `secrets.key`, and with `keys` those of the others
    too, so that none is replaced by accident. This command records another, and is audited. What the old key encrypted
    stays unreadable until you put that key back and accept it again.
    """
    from reachd_controller.app import key_records
    from reachd_controller.app.features import loader
    from reachd_controller.base.keys import COST_OF_LOSS

    path = key_records.accept(loader.load(config, with_policy=False), name)
    if as_json:
        print_json({"name": name, "path": str(path)})
    else:
        print(f"{path} is now the store's key. If it is a new one, {COST_OF_LOSS[name]}.")
