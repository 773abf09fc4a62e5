"""The adapters that `reach.yaml` names, each with its settings and the files that those include."""

import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from reachd_adapters import Adapter
from reachd_adapters.sandbox.adapter import SandboxAdapter
from reachd_adapters.sandbox.profile import Profiles
from reachd_adapters.sandbox.settings import SandboxSettings
from reachd_controller.base.errors import SetupError, suggest
from reachd_controller.config.config import Config
from reachd_edge.files.document import Document, read

GROUP = "reachd.adapters"
INCLUDE = "include"

SANDBOX = "sandbox"
"""The name of the built-in adapter, whose targets are the sandbox profiles."""
NOTES = "notes"


@dataclass(frozen=True)
class AdapterSetup:
    """An adapter's class with its validated settings."""

    kind: type[Adapter[Any]]
    settings: BaseModel


def set_up(document: Document, name: str, given: dict[str, Any]) -> AdapterSetup:
    """Find the named adapter's class, and validate its settings with the files that they include.

    Each file must be valid alone, so that an error can name its line. Their top-level keys are then merged. Raises
    `SetupError`.
    """
    place, kind = ["adapters", name], _kind(document, name)
    names = given.get(INCLUDE, [])
    if not (isinstance(names, list) and all(isinstance(each, str) for each in names)):
        raise SetupError(document.complaint([*place, INCLUDE], "expected a list of files, in [brackets]"))
    joined = {key: value for key, value in given.items() if key != INCLUDE}
    for path in included(document.path, given):
        part = Document(path, read(path, f"{document.path.name} includes it under adapters.{name}."))
        part.validate(kind.settings_model, part.data)
        for key in joined.keys() & part.data.keys():
            raise SetupError(part.complaint([key], f"adapters.{name} has this already; keep one of them"))
        joined |= part.data
    return AdapterSetup(kind, document.validate(kind.settings_model, joined, place))


def with_removed(configured: Mapping[str, AdapterSetup], state: Path) -> dict[str, AdapterSetup]:
    """Add, with empty settings, each adapter that is no longer configured but whose data is still in `state`.

    Otherwise a purge would miss that data.
    """
    setups = dict(configured)
    for entry in entry_points(group=GROUP):
        if entry.name not in setups and (state / entry.name).is_dir():
            kind = entry.load()
            if kind.keeps_data and all(setup.kind is not kind for setup in setups.values()):
                setups[entry.name] = AdapterSetup(kind, kind.settings_model.model_validate({}))
    return setups


def included(config_path: Path, given: dict[str, Any]) -> list[Path]:
    """Return the paths of the files that an adapter's settings include."""
    names = given.get(INCLUDE)
    return [config_path.parent / str(name) for name in names] if isinstance(names, list) else []


def _kind(document: Document, name: str) -> type[Adapter[Any]]:
    def complaint(message: str) -> SetupError:
        return SetupError(document.complaint(["adapters", name], message))

    installed = entry_points(group=GROUP)
    if ":" not in name and name not in installed.names:
        raise complaint(f"no installed adapter has this name. {suggest(name, installed.names)}")
    try:
        kind = pkgutil.resolve_name(name) if ":" in name else installed[name].load()
    except Exception as error:
        raise complaint(f"cannot import this{' as module:Class' if ':' in name else ''} ({error})") from None
    if not (isinstance(kind, type) and issubclass(kind, Adapter)):
        raise complaint("this is not a subclass of reachd_adapters.Adapter")
    return kind


def set_up_all(document: Document, config: Config) -> dict[str, AdapterSetup]:
    """Return the sandbox adapter and each configured one, by name. Raises `SetupError`."""
    profiles = document.validate(Profiles, config.profiles, ["profiles"])
    adapters = {SANDBOX: AdapterSetup(SandboxAdapter, SandboxSettings(engine=config.engine, profiles=profiles))}
    adapters |= {name: set_up(document, name, given) for name, given in config.adapters.items()}
    state = document.path.parent / config.state_folder
    for name, setup in adapters.items() if config.has_local_state else ():
        if _may_keep_files(name, setup, state):
            message = (
                "this adapter may keep files in `state`, which is not shared when `keys` and `storage.s3` are set. "
                "If it keeps none, have its `stored_paths` return {}. Otherwise remove `keys`, and share the folder"
            )
            raise SetupError(document.complaint(["adapters", name], message))
    return adapters


def _may_keep_files(name: str, setup: AdapterSetup, state: Path) -> bool:
    if name == NOTES:  # The store takes its notes.
        return False
    stored = setup.kind.stored_paths(setup.settings, state)
    return not setup.kind.__module__.startswith("reachd_adapters.") if stored is None else bool(stored)
