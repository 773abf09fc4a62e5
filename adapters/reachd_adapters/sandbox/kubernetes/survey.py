"""Works out which isolation controls a pod really has, from what it observes inside before any job is sent."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from reachd_adapters.sandbox.engine import HOSTS_KERNEL, Strength, Traits, Weakness
from reachd_adapters.sandbox.measurement import Findings
from reachd_adapters.sandbox.profile import IsolationControl, Profile

CANARY_LABELS = {"reachd.canary": "true"}
_THE_CANARY = {"matchLabels": CANARY_LABELS}
_EVERY_POD: Mapping[str, Any] = {"podSelector": {}}
_UNTESTED = "untested, as the policy open-canary of deploy/kubernetes is missing or changed"

Policies = Sequence[Mapping[str, Any]]


def denies_all(policies: Policies) -> bool:
    """Return whether the policies deny all traffic.

    Policies only add what is allowed, so none may allow anything but a connection to the canary.
    """
    specs = [policy["spec"] for policy in policies]
    for_every_pod = [spec for spec in specs if not any(spec.get("podSelector", {}).values())]
    covered = {kind for spec in for_every_pod for kind in spec.get("policyTypes", ())}
    lets_in = any(spec.get("ingress") for spec in specs if spec.get("podSelector") != _THE_CANARY)
    lets_out = any(spec.get("egress") for spec in specs)
    return covered >= {"Ingress", "Egress"} and not lets_in and not lets_out


def _opens_the_canary(policies: Policies) -> bool:
    """Return whether every pod of the namespace may connect to the canary.

    A closed canary would stop even a pod that can reach the rest of the network.
    """
    specs = [policy["spec"] for policy in policies if policy["spec"].get("podSelector") == _THE_CANARY]
    rules = [rule for spec in specs if "Ingress" in spec.get("policyTypes", ()) for rule in spec.get("ingress") or ()]
    return any(_EVERY_POD in (rule.get("from") or [_EVERY_POD]) and not rule.get("ports") for rule in rules)


def traits_of(found: Findings, profile: Profile, policies: Policies) -> Traits:
    weak = list(_of_the_network(found, policies))
    if found.has_token:
        weak.append((IsolationControl.HOST_FILES, Strength.ABSENT, "the cluster has mounted a secret in the pod"))
    if profile.runtime:
        unseen = (
            IsolationControl.SYSCALLS,
            IsolationControl.MEMORY,
            IsolationControl.SWAP,
            IsolationControl.CPU,
            IsolationControl.PROCESSES,
        )
        weak += [(control, Strength.BEST_EFFORT, "not to be seen from inside a runtime class") for control in unseen]
        return Traits.enforced_except(weak, f"the runtime class {profile.runtime}", survives_out_of_memory=False)

    weak += found.weaknesses(profile)
    if not found.has_filter:  # Code could then make a user namespace, and pass its count of processes.
        weak.append((IsolationControl.PROCESSES, Strength.BEST_EFFORT, "an rlimit, with no syscall list"))
    return Traits.enforced_except(weak, HOSTS_KERNEL, survives_out_of_memory=found.survives_out_of_memory)


def _of_the_network(found: Findings, policies: Policies) -> Iterator[Weakness]:
    if not denies_all(policies):
        yield IsolationControl.NETWORK, Strength.ABSENT, "the namespace's network policies do not deny all traffic"
    elif found.reached_canary:
        yield IsolationControl.NETWORK, Strength.ABSENT, "one pod reached another, so network policies are not enforced"
    elif not _opens_the_canary(policies):
        yield IsolationControl.NETWORK, Strength.BEST_EFFORT, _UNTESTED
