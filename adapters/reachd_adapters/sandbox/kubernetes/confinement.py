"""The whole confinement of a pod, which meets the restricted Pod Security Standard.

A pod cannot name a syscall list that is not on its node, or any rlimit. Its prelude sets both from inside, before the
runner is sent. The network is closed by the namespace's policy, in `deploy/kubernetes`.
"""

import secrets
from collections.abc import Mapping
from typing import Any

from reachd_adapters.sandbox.engine import PROFILE_LABEL
from reachd_adapters.sandbox.kubernetes import relay
from reachd_adapters.sandbox.profile import RLIMITS, Profile
from reachd_adapters.sandbox.settings import EngineSettings
from reachd_images import bundle

_FIRST_UID = _UIDS = 10**9
_RELAY_UID = _FIRST_UID - 1
_CPU_RESERVED = 0.1  # Of the limit. Most sandboxes are waiting.
_RELAY_RESOURCES = {"limits": {"memory": "64Mi", "cpu": "500m"}, "requests": {"memory": "16Mi", "cpu": "1m"}}
_UNPRIVILEGED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}, "readOnlyRootFilesystem": True}


def pod(name: str, profile: Profile, settings: EngineSettings, labels: Mapping[str, str]) -> dict[str, Any]:
    # The rlimit on processes counts all of a user's on the node, so each pod has a user of its own.
    uid = _FIRST_UID + secrets.randbelow(_UIDS)
    # The last would be writable, beyond the scrub's reach.
    mounts = [(path, size_mb, False) for path, size_mb in profile.mounts_mb.items()] + [("/dev/mqueue", 1, True)]
    memory, millicores = f"{profile.memory_mb}Mi", round(profile.cpus * 1000)
    container = {
        "name": "sandbox",
        "image": profile.image,
        "imagePullPolicy": "IfNotPresent",
        "command": [*relay.RECEIVE, *bundle.COMMAND],
        "workingDir": "/",
        "env": [{"name": key, "value": value} for key, value in (profile.environment | {"USER": "nobody"}).items()],
        "terminationMessagePath": "/root/.ending",  # Anyone who can reach this file can write to the node's disk.
        "securityContext": _UNPRIVILEGED,
        "resources": {
            "limits": {"memory": memory, "cpu": f"{millicores}m"},
            "requests": {"memory": memory, "cpu": f"{round(millicores * _CPU_RESERVED)}m"},
        },
        "volumeMounts": [
            {"name": f"mount-{index}", "mountPath": path, "readOnly": is_masked}
            for index, (path, _, is_masked) in enumerate(mounts)
        ],
    }
    relay_container = {
        **{key: container[key] for key in ("image", "imagePullPolicy", "workingDir", "env", "terminationMessagePath")},
        "name": relay.CONTAINER,
        "command": list(relay.WAIT),
        # Its processes must not count against the sandbox's rlimit.
        "securityContext": _UNPRIVILEGED | {"runAsUser": _RELAY_UID, "runAsGroup": _RELAY_UID},
        "resources": _RELAY_RESOURCES,
    }
    return {
        "metadata": {"generateName": "reach-", "labels": dict(labels), "annotations": {PROFILE_LABEL: name}},
        "spec": {
            "containers": [container, relay_container],
            "runtimeClassName": profile.runtime,
            "nodeSelector": settings.node_selector,
            "imagePullSecrets": [{"name": secret} for secret in settings.pull_secrets],
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "hostname": "sandbox",
            "dnsPolicy": "None",
            "dnsConfig": {"nameservers": ["127.0.0.1"]},
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": uid,
                "runAsGroup": uid,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "volumes": [
                {"name": f"mount-{index}", "emptyDir": {"medium": "Memory", "sizeLimit": f"{size_mb}Mi"}}
                for index, (_, size_mb, _) in enumerate(mounts)
            ],
        },
    }


def rlimits(profile: Profile) -> dict[str, tuple[int, int]]:
    return RLIMITS | {"NPROC": (profile.processes, profile.processes)}
