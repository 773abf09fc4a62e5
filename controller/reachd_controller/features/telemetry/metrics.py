"""The counters and histograms of what has happened. `status/gauges.py` has the metrics of the current state.

No label holds a caller's text, or the name of a caller or a device.
"""

from functools import cache
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, disable_created_metrics

from reachd_controller.core.request import SEND_CALLBACK
from reachd_controller.model import blob_references, failure_layers
from reachd_controller.model.catalog_entry import CONTROLLER
from reachd_controller.model.task import OPEN, State, TaskView, Transition, made_at_us

MAX_ACTIONS = 200
OUTAGES = ("breaker", "config", "credential", "disk", "edge", "output", "rule", "store", "trigger")
_CHARACTERS_PER_TOKEN = 4
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)
_MINUTES = (1, 5, 15, 60, 120, 300, 600, 1800, 3600, 4 * 3600, 24 * 3600)
_STAGES = {State.QUEUED: "queue", State.RUNNING: "run"}
_NOT_TRIED = (State.DENIED, State.REJECTED, State.CANCELLED)
_NOT_SENT = ("device_silent", "manifest_changed")
_SENT_KINDS = {"message.send": "message", SEND_CALLBACK: "callback"}


class Metrics:
    """The Prometheus registry of one controller, with the metrics that task transitions update.

    Each controller serves its metrics and probes on the port of the HTTP API:

    - `/metrics` answers in Prometheus's text format, and includes the usual `process_` metrics. It needs a grant of
      `controller.metrics`.
    - `/healthz` needs no token, and answers 200 while the process serves.
    - `/readyz` needs no token. It answers 200, or 503 while the controller shuts down or its store cannot write.

    The number of label values is bounded. An action that does not exist is `(unknown)`, and past 200 actions the rest
    are `(other)`. Up to 100 targets, secrets and profiles are named.

    ## Outages

    `reach status`, the console and the metrics report these kinds of outage:

    | Kind | Meaning |
    |---|---|
    | `breaker` | A target's circuit breaker has opened. The outage lasts until a call succeeds |
    | `credential` | A credential cannot be refreshed. The outage lasts until a call succeeds |
    | `edge` | An enrolled edge is not online |
    | `store` | The store cannot write, or is using its reserve of disk space |
    | `disk` | The disk or a quota is nearly full |
    | `config` | An edit to the configuration or the policy is not in force |
    | `rule` | A `deny` rule seems to be misspelt |
    | `output` | A halt has yet to drive an output to its safe value |
    | `trigger` | A trigger cannot act |

    A `deny` rule seems misspelt if it names an action, target, role or principal that does not exist but closely
    resembles one that does. To deny a device before it is enrolled, use a wildcard or a label.

    ## Layers

    Each failure is attributed to a layer, which `reach tasks show`, the log, spans and the metrics name:

    | Layer | Meaning |
    |---|---|
    | `gate` | The caller, the names or the arguments were refused |
    | `policy` | No rule allows the request, or one denies it |
    | `limits` | A halt, a budget, a rate limit or a breaker refused it |
    | `approval`, `queue` | It was rejected, or waited too long |
    | `secrets` | A credential could not be obtained |
    | `sandbox`, `worker`, `person` | The sandbox, worker or person that carried it out failed |
    | `service` | An adapter other than the sandbox's failed |
    | `link` | The edge was offline or silent, or the command came too late |
    | `edge` | The edge refused or ended it, as for a stop, a lease or an interlock |
    | `device` | The hardware or its driver failed |
    | `child` | A step failed. `reach tasks show` lists the children |
    | `target` | Its hook was not called in time, or an operator resolved it as failed |
    | `controller` | The controller stopped meanwhile, or one of its own actions failed |

    ## Alerts

    `deploy/monitoring/alerts.yml` has these alerts:

    | Alert | Meaning |
    |---|---|
    | `ReachSuccessLow` | Success over 15 minutes has stayed under 95% for 5 minutes, with more than one failure |
    | `ReachApprovalWaiting` | An approval has waited 30 minutes |
    | `ReachDeliveryLow` | One kind of delivery over 15 minutes has stayed under 98% for 5 minutes |
    | `ReachSummariesLarge` | A summary in the last 15 minutes was over 2,000 tokens |
    | `ReachRecoverySlow` | An outage other than `disk` has lasted 5 minutes |
    | `ReachCredentialFailing` | A credential has failed to refresh, and has not recovered in a minute |
    | `ReachTriggerFailing` | A trigger has been unable to act for a minute |
    | `ReachEditRejected` | An edit has not been in force for a minute, or a `deny` rule seems misspelt |
    | `ReachDiskLow` | The disk or a disk quota has been nearly full for a minute |
    | `ReachDown` | Scrapes have failed for 2 minutes |

    ## All metrics
    """

    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        own: dict[str, Any] = {"namespace": "reach", "registry": self.registry}
        self._requests = Counter(
            "requests",
            "Tasks that have ended, by `kind`, `action` and `outcome`. The kind is `sandbox`, `device`, "
            "`service`, `worker`, `person`, `plan`, `controller` or `none`. A parent and its children each "
            "count.",
            ["kind", "action", "outcome"],
            **own,
        )
        stages = Histogram(
            "stage_seconds",
            "The time that tasks spent in each `stage`: `record` (until the first commit), `queue`, `run`, "
            "and `total`, which includes any approval.",
            ["stage"],
            buckets=_SECONDS,
            **own,
        )
        self._failures = Counter("failures", "Tasks that were refused or failed, by `layer`.", ["layer"], **own)
        self._approvals = Histogram(
            "approval_wait_seconds",
            "The time from a task's creation until its approval was decided or expired.",
            buckets=_MINUTES,
            **own,
        )
        self._deliveries = Counter(
            "deliveries",
            "What was sent, by `kind` and `outcome`. A `command` is `delivered` if it reached its edge in "
            "time and was answered, and a `message` or `callback` if it was accepted. Otherwise it is "
            "`undelivered`.",
            ["kind", "outcome"],
            **own,
        )
        sizes, tokens = [4**power for power in range(4, 14)], (100, 250, 500, 1000, 2000, 4000, 8000)
        self._results = Histogram("result_bytes", "The size of results, as JSON.", buckets=sizes, **own)
        self._summaries = Histogram(
            "summarised_tokens",
            "The size of summaries in tokens of four characters, except those of reading, listing and searching files.",
            buckets=tokens,
            **own,
        )
        self.recoveries = Histogram(
            "recovery_seconds",
            "How long the outages that have ended lasted, to about a second, by `kind`.",
            ["kind"],
            buckets=_MINUTES,
            **own,
        )
        self._outcomes = cache(self._create_outcome_series)
        self._stages = {name: stages.labels(name) for name in ("record", *_STAGES.values(), "total")}
        self._actions: set[str] = set()
        for layer in failure_layers.ALL:  # Start each series at zero, or Prometheus's rate() misses its first events.
            self._failures.labels(layer)
        for kind in OUTAGES:
            self.recoveries.labels(kind)
        for kind in ("command", "message", "callback"):
            for outcome in ("delivered", "undelivered"):
                self._deliveries.labels(kind, outcome)

    def time_stage(self, transition: Transition, now_us: int) -> None:
        """Record how long a task spent in the stage that this transition ends. Administrative tasks are left out."""
        before, task = transition.before, transition.after
        if task.target == CONTROLLER:
            return
        if before is None:
            self._stages["record"].observe(max(0, now_us - made_at_us(task.id)) / 1e6)
        elif before.state is State.AWAITING_APPROVAL:
            self._approvals.observe(max(0, task.updated_us - before.created_us) / 1e6)
        else:
            self._stages[_STAGES[before.state]].observe(max(0, task.updated_us - before.updated_us) / 1e6)

    def count_end(
        self, transition: Transition, kind: str, action: str, *, is_read: bool = False, may_be_long: bool = False
    ) -> None:
        """Count a task that has ended. `is_read` says that the controller answered it from what it knows.

        `may_be_long` says that its summary is meant to be long, as that of a file's content is, and raises no alert.
        """
        task, payload = transition.after, transition.payload
        self._outcomes(kind, self._label(action))[task.state].inc()
        if transition.layer:
            self._failures.labels(transition.layer).inc()
        if kind == CONTROLLER or task.state in _NOT_TRIED:
            return
        self._stages["total"].observe(max(0, task.updated_us - task.created_us) / 1e6)
        if payload and payload.result:
            own_bytes = len(payload.result) if payload.result.isascii() else len(payload.result.encode())
            self._results.observe(
                own_bytes + sum(each.expanded_bytes for each in blob_references.within(payload.result))
            )
            if not may_be_long:
                self._summaries.observe(len(TaskView(task, payload).summary) / _CHARACTERS_PER_TOKEN)
        if not is_read and transition.layer not in ("approval", failure_layers.POLICY, failure_layers.LIMITS):
            self._count_delivery(transition, kind)

    def _create_outcome_series(self, kind: str, action: str) -> dict[State, Counter]:
        """Create an action's series for all outcomes at once, or its first burst of failures would raise no alert."""
        return {state: self._requests.labels(kind, action, state.value) for state in State if state not in OPEN}

    def _label(self, action: str) -> str:
        """Return the label for an action. Those beyond the first `MAX_ACTIONS` share one."""
        if len(self._actions) < MAX_ACTIONS:
            self._actions.add(action)
        return action if action in self._actions else "(other)"

    def _count_delivery(self, transition: Transition, kind: str) -> None:
        """Count a command, message or callback as delivered or not.

        A command has been delivered if it reached its edge in time, whatever the edge then answers.
        """
        task = transition.after
        if kind == "device":
            was_answered = (
                transition.layer in (None, failure_layers.EDGE, failure_layers.DEVICE)
                and task.error_code not in _NOT_SENT
            )
            self._deliveries.labels("command", "delivered" if was_answered else "undelivered").inc()
        elif kind == "service" and (sent := _SENT_KINDS.get(task.action)):  # A route's choices are counted instead.
            self._deliveries.labels(sent, "undelivered" if transition.layer else "delivered").inc()
