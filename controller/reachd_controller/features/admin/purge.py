"""The administrative actions that erase what a user or a principal has stored."""

from reachd_adapters import Risk
from reachd_controller.core.admin_actions import AdminCaller, Result, admin_action
from reachd_controller.core.admin_schemas import text
from reachd_controller.core.context import Core
from reachd_controller.model.handling import Guard, Handling
from reachd_controller.store import erasure
from reachd_controller.store.batch import Batch


class PurgeHandlers:
    """Erases payloads, and has every feature delete its own rows and files."""

    def __init__(self, core: Core) -> None:
        self._core = core

    @admin_action(
        "users.purge",
        "Erase the arguments, results, schedules, triggers and desired states of one user, for good.",
        risk=Risk.DANGEROUS,
        arguments={"user": text("Whose.", minLength=1), "principal": text("Only what this principal asked for them.")},
        required=["user"],
        example={"user": "u417"},
        handling=Handling(exempt_from={Guard.FULL_DISK}),
        returns="The counts `payloads_erased`, `snapshots_deleted`, `schedules_deleted` and `tasks_still_open`.",
        details=(
            "It also closes the user's workspaces, and deletes their notes, their snapshots, and any upload or "
            "snapshot of theirs that a crash cut off.\n\n"
            "It erases the arguments and results of tasks that followed from the user's, such as an operator's "
            "undo. In SQLite the bytes are overwritten. A task is spared while it or its parent is open, and is "
            "counted in `tasks_still_open`.\n\n"
            "The audit chain still verifies, and keeps who did what and when. A request id outlives its payload, but "
            "only the action and target of a request that is sent again are then compared. Nothing is erased from a "
            "backup, so repeat the purge after a restore."
        ),
    )
    async def purge_user(self, by: AdminCaller, user: str, principal: str | None = None) -> Result:
        def delete_rows(batch: Batch) -> dict[str, int]:
            counts = (each.purge_rows(batch, user, principal) for each in self._core.loader.features)
            return {name: count for each in counts for name, count in each.items()}

        await self._core.forget_user(user, principal)
        files = await self._purge_files(user, principal)
        erased = await erasure.purge_user(self._core.store, by.caller, user, principal, delete_rows)
        await self._free_erased(user, principal)
        return erased | files

    @admin_action(
        "principals.purge",
        "Erase the arguments, results and snapshots of one principal and all its users, for good, to free their disk.",
        risk=Risk.DANGEROUS,
        arguments={"principal": text("Whose.", minLength=1)},
        required=["principal"],
        example={"principal": "agent"},
        handling=Handling(exempt_from={Guard.FULL_DISK}),
        returns="The counts `payloads_erased`, `snapshots_deleted` and `tasks_still_open`.",
        details=(
            "It erases and spares payloads as `users.purge` does, but leaves schedules, triggers and desired states."
        ),
    )
    async def purge_principal(self, by: AdminCaller, principal: str) -> Result:
        files = await self._purge_files(None, principal)
        erased = await erasure.purge_principal(self._core.store, by.caller, principal, by.task_id)
        await self._free_erased(None, principal)
        return erased | files

    async def _purge_files(self, user: str | None, principal: str | None) -> dict[str, int]:
        counts: dict[str, int] = {}
        for each in self._core.loader.features:
            counts |= await each.purge_files(self._core.store, self._core.documents, user, principal)
        return counts

    async def _free_erased(self, user: str | None, principal: str | None) -> None:
        try:
            await self._core.documents.blobs.erase_unused()
            await self._core.documents.blobs.purge_orphans(user, principal)
        finally:
            await self._core.store.forget_erased()
        await self._core.documents.disk.refresh()
