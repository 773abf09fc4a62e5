"""The commands that need the controller's package, by name. `main.py` gives each its place in the help."""

from collections.abc import Callable

import typer

from reachd_cli import backups, demo, doctor, images, importing, install, keys, policy, schemas

COMMANDS: dict[str, Callable[..., None] | typer.Typer] = {
    "backup": backups.backup,
    "demo": demo.demo,
    "doctor": doctor.doctor,
    "images": images.app,
    "import": importing.app,
    "init": install.init,
    "keys": keys.app,
    "move-state": backups.move_state,
    "move-store": backups.move_store,
    "policy": policy.app,
    "restore": backups.restore,
    "schema": schemas.schema,
    "serve": install.serve,
}
