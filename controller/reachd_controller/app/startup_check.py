"""Finds the files on which `reach serve` would refuse to start, with the checks that it makes itself.

Nothing is started, no port is opened and no file is written.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from reachd_controller.analysis.files import load_policy
from reachd_controller.app.features import loader
from reachd_controller.base.errors import SetupError
from reachd_controller.base.keys import CONTROLLER, COST_OF_LOSS
from reachd_controller.core.rulebook import Rulebook
from reachd_controller.core.tls import tls_context
from reachd_edge.config import edge_file
from reachd_edge.drivers import loader as driver_loader


def refusals(config_path: Path, *, with_keys: bool = True) -> Iterator[str]:
    """Yield each complaint about anything but the policy. Raises `SetupError` if the configuration does not load."""
    rulebook = loader.load(config_path, with_policy=False)
    checks: list[Callable[[Rulebook], object]] = [_check_folders, _check_local_edge, _check_label_spelling]
    checks += [partial(_check_adapter, name) for name in rulebook.adapters]
    checks += [tls_context, _check_keys] if with_keys else []
    for check in checks:
        try:
            check(rulebook)
        except SetupError as error:
            yield from str(error).splitlines()


def _check_folders(rulebook: Rulebook) -> None:
    for folder in (rulebook.state, *([rulebook.store.absolute().parent] if isinstance(rulebook.store, Path) else [])):
        nearest = next(each for each in (folder, *folder.parents) if each.exists())
        if not nearest.is_dir():
            raise SetupError(f"{nearest} is a file, and `store` or `state` needs a folder there.")


def _check_label_spelling(rulebook: Rulebook) -> None:
    try:
        policy, _ = load_policy(rulebook.path(rulebook.config.policy))
    except SetupError:  # The check of the policy itself reports that.
        return
    loader.check_policy(rulebook, policy)


def _check_keys(rulebook: Rulebook) -> None:
    if not (key := rulebook.key(CONTROLLER)).may_create:
        for name in COST_OF_LOSS:
            rulebook.key(name).load()
    elif key.path.exists():
        key.load()


def _check_local_edge(rulebook: Rulebook) -> None:
    """Load the local edge's file and drivers. The catalog uses the stored devices, and may not have read it."""
    if (path := rulebook.path(rulebook.config.devices.local)).exists():
        file = edge_file.load(path)
        for device in file.specs:
            driver_loader.driver_factory(file, device)


def _check_adapter(name: str, rulebook: Rulebook) -> None:
    setup = rulebook.adapters[name]
    try:
        setup.kind(setup.settings, rulebook.context("check", "check"))
    except Exception as error:
        raise SetupError(f"Adapter {name} would not start: {error}") from error
