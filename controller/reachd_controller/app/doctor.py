"""Checks an installation without starting its controller, for `reach doctor`."""

import asyncio
import os
import shutil
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from pathlib import Path

from reachd_adapters import Check, Context, Failure
from reachd_adapters.sandbox.adapter import SandboxAdapter
from reachd_adapters.sandbox.engines import measure_engine_memory
from reachd_adapters.sandbox.settings import SandboxSettings
from reachd_controller.app.backups.relocation import require_nothing_left_behind
from reachd_controller.app.features import loader
from reachd_controller.base.errors import SetupError
from reachd_controller.base.host_memory import HostMemory
from reachd_controller.base.keys import COST_OF_LOSS
from reachd_controller.config.guards import mask_place
from reachd_controller.core.blobs.storages import location, storages_of
from reachd_controller.core.rulebook import Rulebook
from reachd_controller.features.secrets.sealed import SealedSecrets
from reachd_controller.features.secrets.vault import Vault
from reachd_controller.features.services.adapter_runtime import adapter_class
from reachd_controller.features.status.unmatched_names import unmatched_names
from reachd_controller.store.database import is_missing
from reachd_controller.store.store import Store

_MIB = 1024 * 1024
_LOW_DISK_MB = 256


async def examine(config_path: Path | None) -> list[Check]:
    """Run every check, and return the results. Without a configuration, only the built-in profiles are tried."""
    own_id = os.urandom(8).hex()
    if config_path is None:
        context = Context(controller_id=own_id, store_id="doctor", memory_is_short=bool)
        return list(await SandboxAdapter(SandboxSettings(), context).health())
    try:
        rulebook = loader.load(config_path)
    except SetupError as error:
        return [Check("files", False, str(error))]
    context = rulebook.context(own_id, "doctor")
    checks = [_check_policy(rulebook), _check_disk(rulebook), await _check_memory(rulebook), *_exemptions(rulebook)]
    checks += [
        _check_key(rulebook, name) for name in COST_OF_LOSS if rulebook.config.keys or name in rulebook.key_fingerprints
    ]
    if rulebook.config.storage.s3:
        checks.append(await _check_bucket(rulebook))
    try:
        require_nothing_left_behind(rulebook)
    except SetupError as error:
        checks.append(Check("storage", False, str(error)))
    async with AsyncExitStack() as stack:
        store = None
        if rulebook.config.secrets or not is_missing(rulebook.store):
            stack.push_async_callback((store := Store(rulebook.store)).close)
        if store and rulebook.config.secrets:
            vault = Vault(lambda: rulebook, SealedSecrets(store, lambda: rulebook))
            stack.push_async_callback(vault.close)
            checks += [
                await _check_secret(vault, name) for name, each in rulebook.config.secrets.items() if not each.oauth2
            ]
            context = replace(context, secrets=vault)
        for name, setup in rulebook.adapters.items():
            make = await adapter_class(name, setup, store) if store else setup.kind
            checks += await make(setup.settings, context).health()
    return checks


def _check_key(rulebook: Rulebook, name: str) -> Check:
    try:
        rulebook.key(name).load()
    except SetupError as error:
        return Check(name, False, str(error))
    return Check(name, True, "can be used")


async def _check_bucket(rulebook: Rulebook) -> Check:
    """Write, list, read and delete one small object."""
    storage = storages_of(rulebook, "doctor").blobs
    draft = storage.folder / os.urandom(16).hex()
    try:
        for folder in (rulebook.state, storage.folder.parent, storage.folder):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft.write_bytes(b"reach doctor")
        try:
            await storage.put(draft)
        finally:
            draft.unlink(missing_ok=True)
            with suppress(OSError):
                storage.folder.rmdir()
        is_kept = draft.name in await storage.sizes() and await storage.size(draft.name) is not None
        await storage.delete(draft.name)
    except OSError as error:
        return Check("storage", False, f"{location(rulebook)} cannot be used: {error.strerror}")
    return Check("storage", is_kept, f"{location(rulebook)} {'keeps' if is_kept else 'does not keep'} what is written")


async def _check_secret(vault: Vault, name: str) -> Check:
    try:
        await vault.read(name)
    except Failure as failure:
        return Check(f"secret {name}", False, failure.message)
    return Check(f"secret {name}", True, "can be read")


def _check_policy(rulebook: Rulebook) -> Check:
    found = unmatched_names(rulebook)
    return Check(
        "files",
        not found,
        "\n".join(found) or f"{rulebook.config_path} and its {len(rulebook.policy.rules)} rules are sound",
    )


def _exemptions(rulebook: Rulebook) -> list[Check]:
    """List what each mask has been told to leave alone."""
    return [
        Check("masks", True, f"{mask_place(section, pattern)} does not apply to {', '.join(entry.mask.exempt)}")
        for section, entries in (("actions", rulebook.config.actions), ("targets", rulebook.config.targets))
        for pattern, entry in entries.items()
        if entry.mask.exempt
    ]


def _check_disk(rulebook: Rulebook) -> Check:
    """Check the free disk space. PostgreSQL needs no check here, since the files load only if it answers."""
    path = rulebook.store.absolute() if isinstance(rulebook.store, Path) else rulebook.state
    free_mb = shutil.disk_usage(next(folder for folder in path.parents if folder.exists())).free // _MIB
    remedy = "" if free_mb >= _LOW_DISK_MB else "; nothing runs once it is full"
    return Check("store", not remedy, f"{path} has {free_mb} MiB of room{remedy}")


async def _check_memory(rulebook: Rulebook) -> Check:
    engine_bytes = await asyncio.to_thread(measure_engine_memory, rulebook.config.engine)
    free_mb = (HostMemory().free_bytes() if engine_bytes is None else engine_bytes) // _MIB
    where, min_mb = "" if engine_bytes is None else " on Docker's machine", rulebook.config.limits.min_free_memory_mb
    return Check("memory", free_mb >= min_mb, f"{free_mb} MiB free{where}; sandboxes are refused below {min_mb}")
