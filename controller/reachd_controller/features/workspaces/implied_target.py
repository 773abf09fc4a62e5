"""Works out the target of a workspace action that names none, which is the profile of the caller's workspace.

The answer comes from the store, so any controller can give it. It is only a proposal: policy decides on it, and the
attempt is refused if the workspace turns out to have another profile.
"""

from functools import partial

from reachd_controller.base import arguments
from reachd_controller.base.errors import Refusal
from reachd_controller.core.context import Core
from reachd_controller.core.request import Request
from reachd_controller.core.rulebook import Rulebook
from reachd_controller.features.workspaces.queries import workspaces_of
from reachd_controller.model import blob_references
from reachd_controller.policy.decide import PolicyQuery, possible_grants
from reachd_edge.files.model import is_plain_text


async def profile_for(core: Core, rulebook: Rulebook, request: Request) -> str:
    """Return the profile of the workspace that the request names, whether it is open or has ended.

    If there is no such workspace, return a profile on which the caller may use the action. The request then goes the
    usual way, and its error is about the workspace or the arguments, and not about a target that nobody named.
    """
    profiles = rulebook.catalog.targets_of(request.action)
    try:
        subjects = rulebook.catalog.subjects(request.caller)
    except Refusal:  # The gate raises it again, and records it.
        return profiles[0]
    if reference := await _reference(core, request):
        rows = await core.store.read(
            partial(workspaces_of, caller=request.caller, limit=1, but_not=(), reference=reference)
        )
        if rows and rows[0].profile in profiles:
            return rows[0].profile

    def is_granted(profile: str) -> bool:
        entry = rulebook.catalog.look_up(request.action, profile)
        query = PolicyQuery(subjects, request.action, entry.action.risk, profile, entry.target.labels, {})
        return bool(possible_grants(rulebook.policy, query))

    return next(filter(is_granted, profiles), profiles[0])


async def _reference(core: Core, request: Request) -> str | None:
    """Return the argument `workspace`, or None if it cannot be a workspace's id or name."""

    def read() -> str | None:
        try:
            given = arguments.decode(request.args_json).get("workspace")
        except Refusal:
            return None
        return given if isinstance(given, str) and is_plain_text(given) else None

    return await core.documents.bulk_work.run(read) if blob_references.is_large(request.args_json) else read()
