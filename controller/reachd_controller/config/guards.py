"""The parts of `reach.yaml` that say how tasks are approved, delivered, budgeted, halted and shown."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from reachd_controller.config.plans import Call, check_roots
from reachd_controller.policy.rules import RateText, Who
from reachd_edge.files.model import FileModel, LocatedError, Name, Pattern

_NOTICE_FIELDS = ("id", "action", "target", "principal", "user")


def _one_field(name: str) -> str:
    """Refuse separators at which YAML does not split a list. The mask would have one field that matches nothing."""
    if any(sign in name for sign in "\N{FULLWIDTH COMMA}\N{IDEOGRAPHIC COMMA}\N{FULLWIDTH SEMICOLON};"):
        raise ValueError("this would be the name of one field. Separate the names with ordinary commas")
    return name


class Mask(FileModel):
    """The fields, and the kinds of personal data, that are hidden in a task's output.

    A mask applies to results, summaries, errors and streams, before any of them is stored or sent. All the masks that
    match a task apply. A mask on a route or workflow also applies to everything that it may call.

    A mask never alters a sandbox's file, because the caller may write it back. Under `detect`, a file that is read or
    collected is returned only if it is UTF-8 text in which nothing is found. Otherwise the task fails with
    `masked_content`, as do downloads, snapshots and cells that draw figures. Any mask refuses terminals,
    `stream: both`, forwarded ports and previews.

    A workflow's step and an inverse are given earlier results without their masks, so the unmasked result is stored
    too. If such a call's arguments hold masked values, they are shown to its approvers and to whoever may `tasks.read`,
    but not to its caller. Its output is masked as its sources were, has the passed values removed, and is not streamed.

    Masking guards against accidents. A script can deliberately encode a value so that no detector sees it.
    """

    fields: list[Annotated[str, AfterValidator(_one_field)]] = []
    """The names of keys to hide at any depth, or of `columns` in a result whose `rows` are lists. Case does not matter.
    Fields are not looked for inside text, but their values (the hundred longest, of three characters or more) are
    removed from errors. A SQL database withholds such columns from queries.
    """
    detect: list[Literal["phone", "email", "card", "identity"]] = []
    """The kinds of data to find in text, keys, whole numbers and bytes, written in ASCII digits and letters. `phone` is
    an international number with `+`, a North American or trunk-0 number with separators, or a Chinese mobile number.
    `email` is a mail address. `card` is a payment card's number with a valid Luhn digit. `identity` is a Chinese
    resident's number with its check digit, or a US social security number with hyphens.
    """
    exempt: list[str] = []
    """The exact names of the actions and targets that this mask does not apply to, such as `files.download` or a
    sandbox profile. Other masks that match them still apply. `reach doctor` lists these exemptions.
    """

    @classmethod
    def union(cls, masks: Sequence["Mask"]) -> Self:
        """Return a mask that hides everything that any of these hides, with no exemptions."""
        return cls(
            fields=sorted({field for mask in masks for field in mask.fields}),
            detect=sorted({kind for mask in masks for kind in mask.detect}),
        )


def mask_place(section: str, pattern: str) -> str:
    """Name the mask of an entry under `actions` or `targets`, for a message."""
    return f'{section}."{pattern}".mask'


class Summary(FileModel):
    """Which fields a result's summary has, and how long it may be.

    A result can be too large for a model's context, so every task has a `summary`. It is the result as JSON or, if
    there is none, the task's state and error. A long list becomes its first items and its total, long text becomes its
    head and tail, and bytes become their size.

    A caller asks for the summary alone with `summary_only=True` or `reach call --summary`. It can read the whole result
    in pages with `Client.result` or `reach tasks result`.
    """

    fields: list[str] = []
    """The paths of the fields to keep. The default is the action's own choice, or else all of them. A field which says
    that the result is incomplete, such as `truncated`, is always kept.
    """
    rows: int = Field(20, ge=1, le=1000)
    """How many items of a list are kept at most. Lists and searches of a workspace's files keep 200."""
    characters: int = Field(4000, ge=200, le=1_000_000)
    """How long the whole summary may be. `files.read` has 60,000, and lists and searches of files have 20,000."""


class ActionSettings(FileModel):
    """The timeout, retries, summary, mask and inverse of the actions that match a name or a wildcard.

    Wildcard entries apply in the file's order, and the entry with the exact name applies last. Each replaces the keys
    that it sets, except that masks add up. Wildcards do not apply to the target `controller`.

    A failure is retried only if the adapter marks it as retryable, and then only if nothing can have happened or the
    action is idempotent. A timeout is retryable for an idempotent action. An attempt that a crash interrupted is not
    retried, and its task is `unknown`. The exceptions are callbacks and idempotent approval notices, for which no
    caller waits.

    A waiting retry holds no slot, survives a restart, and is checked against policy again. When `retries` run out, or
    the wait would pass the task's deadline or an hour, the code is `retries_spent`.
    """

    timeout_s: float | None = Field(None, gt=0, le=10**8)
    """How long one attempt may take. The default is the action's own timeout or, if it has none, five times its
    expected duration and at least 10 s.
    """
    retries: int = Field(2, ge=0, le=100)
    """How many more attempts may follow the first."""
    backoff_s: float = Field(0.5, gt=0)
    """The wait before the first retry. It doubles for each later one. Jitter takes off up to half, but the wait is
    never less than the adapter's retry-after.
    """
    max_backoff_s: float = Field(60, gt=0, le=86400)
    """The wait at which the doubling stops."""
    summary: Summary = Summary()
    """How the result is shortened for a model."""
    mask: Mask = Mask()
    """What is hidden in the action's output."""
    inverse: Call | None = None
    """The call that `reach undo` makes to undo the action, in place of any that its adapter declares. Its arguments can
    refer to the task's `args` and `result`, and its target is by default the task's own.
    """

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        check_roots(self.inverse.args if self.inverse else {}, ("inverse", "args"), ["args", "result"])
        return self


class FailureShare(FileModel):
    """A threshold on the share of recent tasks that have failed."""

    failure_share: float | None = Field(None, gt=0, le=1)
    """The share of failures within `window_s` that trips it. By default no share does."""
    window_s: int = Field(60, ge=1, le=10**7)
    """How far back the outcomes are counted."""
    min_tasks: int = Field(20, ge=1)
    """How many outcomes the window must hold before `failure_share` applies."""


class BreakerSettings(FailureShare):
    """When a target's circuit breaker opens, and how often the target is then probed.

    The breaker counts attempts. While it is open, new requests are refused as `Busy` with the code `breaker_open`, and
    waiting tasks fail. It closes when a probe succeeds, or when the controller restarts. Denials, cancellations,
    deadlines and failures that the adapter attributes to the caller do not count.
    """

    failures: int = Field(5, ge=0)
    """How many failures in a row open the breaker. With 0, no such number does."""
    probe_s: float = Field(20, gt=0)
    """How often an open breaker lets one request through as a probe."""


class TargetSettings(FileModel):
    """The rate limit, concurrency, circuit breaker and mask of the targets that match a name or a wildcard.

    Entries combine as those of `actions` do, and wildcards do not apply to the target `controller`. No limit or breaker
    here blocks a command that sets a device's output to its safe value.

    Tasks wait in order of priority. The priorities `important` and `urgent` need a policy rule with that `priority`.
    They go ahead of waiting work, and each has `limits.reserved` slots beyond the caps. A lower priority that has been
    skipped four times goes next.
    """

    rate: RateText | None = None
    """A rate limit on calls to the target, such as `10/s`. Tasks beyond it wait, and are not refused."""
    concurrency: int | None = Field(None, ge=1)
    """How many tasks may run on the target at once. Tasks beyond it wait, and are not refused."""
    breaker: BreakerSettings = BreakerSettings()
    """When to stop calling a target that keeps failing."""
    mask: Mask = Mask()
    """What is hidden in the output of all the target's actions."""


class Notify(Call):
    """The call that notifies people of a task that awaits their approval or answer, and the principal that makes it.

    It is made once for each wait, and passes the gate like any other request. Its arguments can refer to `text`, which
    is a sentence with the command to run, and to `task.id`, `task.action`, `task.target`, `task.principal` and
    `task.user`. It is never given the waiting task's arguments.

    During a halt, a notice waits until the halt is lifted. If a crash or a shutdown interrupts it, it is sent again
    only if its action is idempotent.
    """

    principal: Name
    """The principal that makes the call. Policy must allow it to."""

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        check_roots(self.args, ("args",), ["text", *(f"task.{field}" for field in _NOTICE_FIELDS)])
        return self


class Approvals(FileModel):
    """How long and how many requests may wait for approval, and how approvers are notified.

    A request that an `approve` rule matches waits across restarts, and its caller gets `ApprovalPending`. The action
    [`approvals.approve`](admin-actions.md#approvalsapprove) says who may approve it.
    """

    expire_s: float = Field(86400, gt=0, le=10**8)
    """How long a request waits before it expires. A rule's `approvers.expire_s` overrides this."""
    waiting_per_principal: int = Field(1000, ge=1)
    """How many of one principal's tasks may await approval. More are refused with `queue_full`."""
    notify: Notify | None = None
    """The call that tells approvers of each waiting task. By default nobody is told."""


class Budget(Who):
    """Limits on what a job or a principal may use. With no roles, principals or users, it applies to everyone.

    Give at least one limit. Past a limit, requests are refused with `budget_exhausted`, and the message tells a model
    to change course or ask a person. The action `budgets.reset` resets the counts.

    A failure is a denial by policy or schema, a task that ends `failed` or `unknown`, or a script that exits with a
    code other than 0. A budget never refuses administration, stops, a device's safe values, a workflow's undo steps or
    a route's escalation.
    """

    per: Literal["job", "principal"]
    """`job` counts separately for each job that a caller names, with `Client.for_job` or `--job`. `principal` counts
    all that the principal does, for any user, under any job's name or none.
    """
    window_s: int = Field(86400, ge=1, le=10**8)
    """How long anything counts against the budget."""
    steps: int | None = Field(None, ge=1)
    """How many requests may be made, denied ones included. A route or workflow counts as its children."""
    consecutive_failures: int | None = Field(None, ge=1)
    """How many failures may occur with no success between them. A command that polls, and exits 1, is one too."""
    identical_failures: int | None = Field(None, ge=1)
    """How often one action may fail with the same target and arguments, whatever comes between. In a workspace, a
    change restarts the count, and reads are not counted. Nor is waiting: a command that fails while other work runs
    there, or that exits with code 1 and prints nothing, as `test` does.
    """
    time_s: float | None = Field(None, gt=0)
    """How many seconds tasks may run in all. Time is charged when an attempt ends, so attempts that are under way can
    overshoot.
    """
    cpu_s: float | None = Field(None, gt=0)
    """How many seconds of CPU sandboxes may use in all. It is charged as `time_s` is."""
    elapsed_s: float | None = Field(None, gt=0)
    """How long a job may go on after its first step. It needs `per: job`. A job that is idle for a whole window starts
    afresh.
    """

    @model_validator(mode="after")
    def _limits_something(self) -> Self:
        if not self.model_fields_set - {"per", "window_s", *Who.model_fields}:
            raise ValueError("give at least one limit, such as steps")
        if self.elapsed_s and self.per != "job":
            raise LocatedError(["elapsed_s"], "this counts from a job's first step; for a principal, use time_s")
        return self


class AutoHalt(FailureShare):
    """A halt that is set automatically when too large a share of the matching tasks fail.

    It stays until a person resumes it. It ends devices' motion, but unlike a manual halt it leaves their other outputs
    as they are. A route or workflow counts where the scope names it, and otherwise its children count.
    """

    failure_share: float = Field(gt=0, le=1)
    """The share of the scope's tasks that must end `failed` or `unknown` within `window_s`. A script that exits with an
    error has still succeeded, and does not count as a failure here.
    """
    principal: Pattern = "*"
    """The principals whose tasks are counted and halted, with `*` for any text."""
    action: Pattern = "*"
    """The actions that are counted and halted, with `*` for any text."""
    target: Pattern = "*"
    """The targets that are counted and halted, with `*` for any text."""
