"""Applies policy's path constraints to everything under a path, and to where a link leads.

The gate checks only the path that a request names.
"""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import replace

from reachd_adapters.failures import declined
from reachd_controller.base.errors import Code, shown
from reachd_controller.core.authorize import AuthorizedRequest
from reachd_controller.features.workspaces.workspace import Workspace
from reachd_controller.policy.decide import Permit, decide
from reachd_images.runner.workspace.tree import split


class Scope:
    """The paths that one request may touch. If no rule for it constrains `path`, every check passes at once."""

    def __init__(self, workspace: Workspace, authorized: AuthorizedRequest, argument: str = "path") -> None:
        self._argument = argument
        self._workspace = workspace
        self._authorized = authorized
        query = authorized.query
        rules = authorized.rulebook.policy.applicable_rules(query.action, query.subjects, query.target, query.labels)
        self._is_bounded = any(argument in rule.args for rule in rules)

    def _permits(self, path: str | Sequence[str]) -> bool:
        """Return whether policy would allow the request for this path, with no further approval."""
        authorized = self._authorized
        decision = decide(
            authorized.rulebook.policy, replace(authorized.query, args={**authorized.query.args, self._argument: path})
        )
        return isinstance(decision, Permit) and all(rule in authorized.permit.approvals for rule in decision.approvals)

    async def resolve(self, named: str | Sequence[str], *, follow_last: bool) -> str | list[str] | None:
        """Return where a path, or each of a pair, leads through links, or None if it leads through none.

        Raises `Failure` unless that path is valid for the action and policy allows it too.
        """
        given = [named] if isinstance(named, str) else list(named)
        answers = [await self._workspace.request("resolve", path=path, follow_last=follow_last) for path in given]
        found = [str(answer.fields["path"]) for answer in answers]
        if list(map(split, found)) == list(map(split, given)):
            return None
        resolved, authorized = found[0] if isinstance(named, str) else found, self._authorized
        where = f"{' or '.join(map(shown, given))} leads through a link"
        if self._is_bounded and not self._permits(resolved):
            raise declined(Code.POLICY_DENIED, f"{where} to a path that policy does not allow.")
        try:
            if authorized.entry.action.check:
                authorized.entry.action.check({**authorized.args.value, self._argument: resolved})
        except ValueError as error:
            raise declined("is_a_link", f"{where}, and then {error}.") from None
        return resolved

    async def readable(self, path: str) -> list[str] | None:
        """Return the paths under this one that the operation may see, or None if it may see all."""
        if not self._is_bounded:
            return None
        paths = (await self._workspace.request("names", path=path)).fields["paths"]
        return await asyncio.to_thread(lambda: list(filter(self._permits, paths)))

    async def require_tree(self, path: str, to: str | None = None) -> None:
        """Raise `Failure` unless policy allows changing all under `path` and, with `to`, the same names there."""
        if self._is_bounded:
            found, depth = (await self._workspace.request("names", path=path)).fields, len(split(path))
            if not found["is_whole"]:
                message = f"Policy bounds paths, and some under {shown(path)} cannot be read, so nothing was changed."
                raise declined(Code.POLICY_DENIED, message)
            pairs = ((each, "/".join([to or "", *split(each)[depth:]])) for each in found["paths"])
            await self.require(pairs if to else found["paths"], path)

    async def require(self, paths: Iterable[str | Sequence[str]], under: str) -> None:
        """Raise `Failure` unless policy allows each path, or pair of old and new paths.

        The message names only `under`.
        """
        if self._is_bounded and not await asyncio.to_thread(lambda: all(map(self._permits, paths))):
            message = f"Policy does not allow this for all that is under {shown(under)}, so nothing was changed."
            raise declined(Code.POLICY_DENIED, message)
