"""Handles the actions on the audit log."""

import asyncio
import json
import time
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Any

from nacl.signing import SigningKey
from sqlalchemy import select

from reachd_adapters import Caller, Risk, json_bytes
from reachd_controller.base.errors import Code, Refusal, SetupError
from reachd_controller.base.keys import AUDIT
from reachd_controller.base.timestamps import iso_time
from reachd_controller.core.admin_actions import AdminCaller, Result, admin_action
from reachd_controller.core.admin_schemas import LIMIT, TRACE_ID, WITH_READS, text
from reachd_controller.core.context import Core
from reachd_controller.core.feature import Feature
from reachd_controller.features.audit import checkpoints, payloads, records, requests, search
from reachd_controller.features.audit.search import routine_reads
from reachd_controller.model import blob_references
from reachd_controller.model.handling import Handling, ResultStorage
from reachd_controller.store import blobs, chain, versions
from reachd_controller.store.tables import head
from reachd_controller.store.verification import verify_store

_POLL_S = 0.2


def _check_times(terms: Mapping[str, Any]) -> None:
    for name in sorted(terms.keys() & {"since", "until"}):
        try:
            datetime.fromisoformat(terms[name])
        except ValueError:
            raise ValueError(f"write {name} as in 2026-03-01 or 2026-03-01T14:30:00+01:00") from None


_SEQ = {"type": "integer", "minimum": 0, "maximum": 2**62}
_CHECKPOINT = {
    "type": "object",
    "properties": {"seq": _SEQ, "hash": text("Of that record.")},
    "required": ["seq", "hash"],
}
_SEARCH: dict[str, Any] = {
    "since": text("An ISO 8601 time; by default in UTC."),
    "until": text("Likewise, and left out itself."),
    **{kind: text(f"A {kind}'s name, with * for any text.") for kind in ("principal", "action", "target")},
    "user": text("A user's name."),
    "after": _SEQ | {"description": "Only records numbered above this. Go on from the result's `through`."},
    "before": _SEQ | {"description": "Only records numbered below this."},
    "limit": LIMIT,
}
_RECORD_FILTERS: dict[str, Any] = {
    "task_id": text("Only this task's."),
    "trace_id": TRACE_ID,
    "reads": WITH_READS,
    "event": text("Such as task.failed, with * for any text."),
    "decision": {"type": "string", "enum": ["allow", "approve", "deny"]},
}


class AuditFeature(Feature):
    """Searches, exports, verifies and signs the audit log. The store writes the log itself."""

    name = "audit"
    works_offline = True

    def __init__(self, core: Core) -> None:
        self._store = core.store
        self._documents = core.documents
        self._rulebook = core.rulebook_in_force
        self._key_file = core.rulebook.key(AUDIT)
        self._verified: Result | None = None

    def _search_terms(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Replace the argument `reads` by the actions that the search must leave out."""
        terms = dict(given)
        return terms if terms.pop("reads", True) else terms | {"without": routine_reads(self._rulebook().catalog)}

    @admin_action(
        "audit.list",
        "Search the audit log. Gives the last records that match, or the first `after` a number; oldest first.",
        risk=Risk.LOW,
        arguments={
            **_SEARCH,
            **_RECORD_FILTERS,
            "wait_s": {
                "type": "number",
                "minimum": 0,
                "maximum": 60,
                "default": 0,
                "description": "If there are none yet.",
            },
        },
        example={"decision": "deny", "limit": 20},
        check=_check_times,
        returns=(
            "`records`, `through` (the number of the last record searched), `more` (whether more records match) and "
            "`next_before` (the value of `before` for the earlier page, or null). Each record has `seq`, `at`, "
            "`event`, `decision`, `principal`, `user`, `action`, `target`, `task_id`, `detail`, `digest` and "
            "`hash`. A decision's `detail` names its rules, its credential, and the digests of the `policy` and "
            "`catalog` in force."
        ),
        details=(
            "A rule must grant this action by name. `decision` selects the records of that policy decision, and "
            "`limit` is the size of a page. A search uses an index if it is by task, by trace, or by a target or "
            "action that has up to 1,000 tasks. Any other search reads the log backwards until it has enough.\n\n"
            "**What is recorded.** The log has every request that is admitted or denied, and each change of its "
            "state. It also has starts, reloads, approvals, halts, erasures, sign-ins to the console, and changes "
            "to tokens, edges and manifests.\n\n"
            "Failed logins, and each principal's `Busy` answers, are recorded individually up to ten a minute, and "
            "the rest as a count. Repeated reads, such as those of an open console page or a scraper of `/metrics`, "
            "are recorded once every ten minutes. Policy still decides each one, and all are recorded if their rule "
            "has a rate limit or requires approval.\n\n"
            "**Checking the chain with other tools.** A record's `hash` is the SHA-256 of the hash before it (64 "
            "zeros for the first) followed by the ASCII JSON, without spaces, of `[seq, at, event, task_id, "
            "principal, user, action, target, detail, digest]`. There `at` is in microseconds, `detail` is a string "
            'that holds JSON of the same form, and `user` is `""` if the request named none.'
        ),
    )
    async def list_records(self, by: AdminCaller, limit: int, wait_s: float, **terms: Any) -> Result:
        """Records of `audit.list` itself do not end the wait, or two followers would keep each other busy."""
        found: list[Any] = []
        terms = self._search_terms(terms)
        deadline, is_a_scan = (
            time.monotonic() + wait_s,
            bool(terms.keys() - {"after", "before", "without"}) and not terms.keys() & {"task_id", "trace_id"},
        )
        while True:
            new, through, more = await self._store.read(
                partial(search.find, limit=int(limit) - len(found), terms=terms), slow=is_a_scan
            )
            found += new
            if (
                any(each.action != "audit.list" for each in found)
                or len(found) == limit
                or time.monotonic() >= deadline
            ):
                marks = {"more": more, "next_before": found[0].seq if more and "after" not in terms else None}
                return {"records": list(map(records.shown, found)), "through": through, **marks}
            terms, is_a_scan = terms | {"after": max(through, terms.get("after", 0))}, False
            await asyncio.sleep(_POLL_S)

    @admin_action(
        "audit.requests",
        "List the requests that policy has decided, with their arguments.",
        risk=Risk.LOW,
        arguments=_SEARCH,
        check=_check_times,
        returns=(
            "`requests`, oldest first, with `through` and `more` for the next page. Each request has its `task_id`, "
            "`at`, `priority`, `decision` and `args`, with the caller, roles, action, target, labels and risk that "
            "held at the time. `choices` names the arguments whose schema lists their values. `args` is null if the "
            "arguments are no longer stored."
        ),
        details=(
            "It shows every caller's arguments, so a rule must grant it by name. `reach audit requests`, `reach "
            "policy replay` and `reach policy suggest` need it. A page ends at `limit` requests, or at about 8 MiB "
            "of arguments."
        ),
    )
    async def list_requests(self, by: AdminCaller, limit: int, **terms: Any) -> Result:
        page = await self._store.read(partial(requests.find, limit=int(limit), terms=terms), slow=True)
        for request in page["requests"]:
            args = await self._visible_args(by.caller, request["action"], request["args"])
            request["args"] = args and request["defaults"] | json.loads(args)
            del request["defaults"]
        return page

    async def _visible_args(self, by: Caller, action: str, stored: str | None) -> str | None:
        return self._rulebook().env_values.hide_json(action, await self._expanded(by, stored))

    async def _expanded(self, by: Caller, stored: str | None) -> str | None:
        """Return a stored document with its blobs expanded, or None if the payload or one of its blobs is erased."""
        memory = self._documents.memory.until_task_ends(by.principal)
        try:
            return stored and await self._documents.expand_for_reply(memory, stored)
        except Refusal as refusal:
            if refusal.code != Code.NOT_FOUND:
                raise
            return None

    @admin_action(
        "audit.payloads",
        "List audit records, oldest first, with the arguments, results and messages that are still stored for them.",
        risk=Risk.LOW,
        arguments={**_SEARCH, **_RECORD_FILTERS},
        example={"action": "order.refund"},
        check=_check_times,
        handling=Handling(stores_result=ResultStorage.NEVER),
        returns=(
            "`records` as `audit.list` gives them, with `through` and `more` for the next page. Each record also "
            "has a `payload`, which is null if none is stored. A payload has `args`, `result`, `message` and "
            "`summary`, and either the `salt` of its digest or, if a part is hidden, the controller's `signature`."
        ),
        details=(
            "It shows every caller's arguments and results, so a rule must grant it by name. Masked values and the "
            "values of `env` stay hidden. A page ends at `limit` records, or at about 8 MiB of payloads.\n\n"
            "The chain holds only a salted digest of each payload, so a payload can be erased and leave the chain "
            "intact. In the store, the values of a run's `env` are encrypted. The rest of a payload is readable to "
            "whoever can read the store, which on SQLite has mode 0600.\n\n"
            "A denied request's arguments are kept if they are well-formed and under 64 KiB, or 1 KiB for a child "
            "task. The results of the controller's own reads are not stored again."
        ),
    )
    async def list_payloads(self, by: AdminCaller, limit: int, **terms: Any) -> Result:
        page = await self._store.read(
            partial(payloads.find, limit=int(limit), terms=self._search_terms(terms)), slow=True
        )
        key = self._key()
        for record in (each for each in page["records"] if each["payload"]):
            salt, stored, is_concealed = record["payload"]
            args = None if is_concealed else await self._visible_args(by.caller, record["action"] or "", stored.args)
            visible = stored._replace(args=args, result=await self._expanded(by.caller, stored.result), unmasked=None)
            show = partial(payloads.shown, record, visible, stored, salt, key)
            is_large = blob_references.is_large(visible.args) or blob_references.is_large(visible.result)
            record["payload"] = await self._documents.bulk_work.run(show) if is_large else show()
        return page

    @admin_action(
        "audit.verify",
        "Check every link of the audit chain, and name the first bad record.",
        risk=Risk.LOW,
        arguments={
            "checkpoints": {
                "type": "array",
                "items": _CHECKPOINT,
                "maxItems": 10_000,
                "default": [],
                "description": "To meet.",
            }
        },
        returns=(
            "`ok`. If it is true, `records` is the length of the chain and `head` is its last hash. If it is false, "
            "`first_bad` is the number of the first bad record and `problem` says what is wrong."
        ),
        details=(
            "A rule must grant this action by name. It also checks each stored payload against its digest. Each of "
            "the `checkpoints` is the `seq` and `hash` of a record that the log must contain."
        ),
    )
    async def verify(self, by: AdminCaller, checkpoints: Sequence[Mapping[str, Any]]) -> Result:
        marks = {int(each["seq"]): each["hash"] for each in checkpoints}
        began_at = iso_time(self._store.now_us())
        verdict = await verify_store(self._store, marks)
        if verdict["ok"] and (blob := await self._documents.blobs.first_damaged()):
            seq = await self._store.read(partial(blobs.first_use, blob_id=blob.id))
            verdict = chain.broken(seq, blobs.DAMAGED) if seq else verdict
        if not marks:  # Or a caller's own false checkpoint would make the chain look broken to everybody.
            self._verified = verdict | {"at": began_at}
        return verdict

    @admin_action(
        "audit.status",
        "Tell the audit chain's length and head, and how it was last verified.",
        risk=Risk.LOW,
        returns=(
            "`records` (the length of the chain), `head` (its last hash) and `verified`. That is the result of this "
            "controller's latest `audit.verify` without checkpoints, with its time in `at`, or null if there has "
            "been none since it started."
        ),
        details="A rule must grant this action by name. The console's audit page uses it.",
    )
    async def status(self, by: AdminCaller) -> Result:
        seq, digest = await self._store.read(lambda it: it.execute(select(head.c.seq, head.c.hash)).one())
        return {"records": seq, "head": digest, "verified": self._verified}

    def _key(self) -> SigningKey:
        try:
            return SigningKey(bytes.fromhex(self._key_file.load().secret))
        except SetupError as error:
            raise Refusal(Code.NOT_FOUND, str(error)) from None

    @admin_action(
        "audit.checkpoint",
        "Sign the audit log as it stands, in a record to keep elsewhere.",
        risk=Risk.LOW,
        returns=(
            "The new record, as `audit.list` gives it. Its `detail` has the id of the `store`, the `previous` hash, "
            "the public `key` and the `signature`."
        ),
        details=(
            'A rule must grant this action by name. The controller signs `["reachd audit checkpoint", store, seq, '
            "at, previous]` with Ed25519, as ASCII JSON without spaces and with `at` in microseconds.\n\n"
            "The signing key is `audit.key` in the `keys` or `state` folder. Keep it apart from backups. If it is "
            "lost, a restore says so. In `state`, a new key is then generated."
        ),
    )
    async def add_checkpoint(self, by: AdminCaller) -> Result:
        return records.shown(await self._store.write(partial(checkpoints.add, store=self._store.id, key=self._key())))

    @admin_action(
        "audit.version",
        "Get a policy or catalog that was in force, by the digest in a decision.",
        risk=Risk.LOW,
        arguments={"digest": text("Or its beginning.", pattern="^[0-9a-f]{6,64}$")},
        required=["digest"],
        example={"digest": "0123456789ab"},
        returns="The full `digest`, the `kind` (`policy` or `catalog`) and the `content`.",
        details="A rule must grant this action by name. Every version of the policy and the catalog is kept.",
    )
    async def get_version(self, by: AdminCaller, digest: str) -> Result:
        digest, kind, content = await self._store.read(partial(versions.find_complete, digest=digest), slow=True)
        return {"digest": digest, "kind": kind, "content": json_bytes.encode(content)}
