"""Adds each configured callback to the catalog, as a target."""

from reachd_adapters import Action, Risk, Target, ToolHints
from reachd_adapters.schemas import closed_object
from reachd_controller.config.config import Config
from reachd_controller.core.request import SEND_CALLBACK
from reachd_controller.features.secrets.feature import require_bound
from reachd_controller.model.catalog import Catalog
from reachd_controller.model.catalog_entry import CatalogEntry
from reachd_controller.model.handling import Handling, QueueName

CALLBACKS = "callbacks"
_HANDLING = Handling(queue=QueueName.SERVICES, routable=False, resent_after_crash=True)
_RETRIES, _BACKOFF_S, _MAX_BACKOFF_S = 20, 1.0, 3600.0  # For about seven hours.

ACTION = Action(
    name=SEND_CALLBACK,
    description="Post a signed report of one of your tasks that has ended. A request's `callback` asks for this.",
    schema=closed_object("task_id", task_id={"type": "string", "maxLength": 64, "description": "A task's id."}),
    example={"task_id": "65eacf3a7b2c1d04e9f61a8b3"},
    risk=Risk.WRITE,
    idempotent=True,
    timeout_s=30,
    tool=ToolHints(listing="never"),
    returns="The HTTP `status` with which the receiver answered.",
    details=(
        "The target is an entry of `callbacks` in the configuration. Each callback is a child task, which "
        "policy must grant to the caller, and a request whose callback would be refused is itself refused. "
        "Under a halt, a callback waits until the halt is lifted. It is not sent if by then policy, a budget or "
        "a revoked token refuses it.\n\n"
        "A callback is retried for about seven hours, or until the receiver answers 410. One that a crash or a "
        "halt interrupts is sent again. Every try has the same `webhook-id`, by which the receiver can drop a "
        "repeat. `reach call callback.send NAME task_id=ID` sends it once more.\n\n"
        'A result of over 256 KiB is replaced by `"result_left_out": true`. The task\'s `summary` is always '
        "sent."
    ),
)


class _CallbackEntry(CatalogEntry):
    """The catalog entry of a callback.

    No caller is there to resend a failed callback, so it is retried for longer, and no circuit breaker cuts that short.
    """

    def __init__(self, config: Config, target: Target) -> None:
        super().__init__(config, CALLBACKS, target, ACTION, _HANDLING)
        defaults = {"retries": _RETRIES, "backoff_s": _BACKOFF_S, "max_backoff_s": _MAX_BACKOFF_S}
        unset = {key: value for key, value in defaults.items() if key not in self.settings.model_fields_set}
        self.settings = self.settings.model_copy(update=unset)
        no_breaker = self.target_settings.breaker.model_copy(update={"failures": 0, "failure_share": None})
        self.target_settings = self.target_settings.model_copy(update={"breaker": no_breaker})


def add_callbacks(catalog: Catalog, config: Config) -> None:
    """Add a target for each callback. Raises `LocatedError` if its secret is not bound to it."""
    targets = [
        Target(
            name=name,
            actions=[ACTION],
            description=callback.description,
            labels={"kind": "callback"},
            identity=callback.url,
            is_service=True,
            secrets=[callback.secret],
        )
        for name, callback in config.callbacks.items()
    ]
    for target in targets:
        catalog.add_target([_CallbackEntry(config, target)])
        require_bound(config, target)
