"""The Kubernetes engine.

A cluster accepts a network policy whether or not anything enforces it. So the engine keeps a canary, a pod that only
listens, and each new pod must fail to reach it. The canary's own ingress is left open: closed, it would stop a pod
whose egress rule is not in force yet, and so hide that.
"""

import asyncio
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime

from reachd_adapters.contract import Check
from reachd_adapters.sandbox.engine import (
    ABANDONED_AFTER_S,
    CONTROLLER_LABEL,
    STORE_LABEL,
    Listener,
    Owner,
    SandboxFailure,
    Traits,
    syscall_filter,
)
from reachd_adapters.sandbox.kubernetes import confinement, survey
from reachd_adapters.sandbox.kubernetes.cluster import Cluster
from reachd_adapters.sandbox.kubernetes.pod import Pod, remove
from reachd_adapters.sandbox.measurement import CGROUP_FILES, read_findings
from reachd_adapters.sandbox.profile import IsolationControl, Profile
from reachd_adapters.sandbox.settings import EngineSettings
from reachd_images import bundle

_CANARY_PORT = 7421
_POLICY_LAG_S = 5  # A new pod may be running before its node has applied the policy to it.


class Kubernetes:
    """An `Engine` that starts each sandbox as a pod, and measures its isolation before any job is sent."""

    def __init__(self, settings: EngineSettings, owner: Owner) -> None:
        self._settings = settings
        self._owner = owner
        self._cluster = Cluster(settings, owner.folder)
        self._canary: Pod | None = None
        self._canary_in_use = asyncio.Lock()
        self._unremoved: set[str] = set()

    async def checks(self) -> Sequence[Check]:
        try:
            version = (await self._cluster.call("GET", "/version"))["gitVersion"]
        except SandboxFailure as failure:
            return [Check("engine", False, failure.message)]
        return [Check("engine", True, f"Kubernetes {version}, namespace {self._settings.namespace}")]

    async def start(self, name: str, profile: Profile, listener: Listener) -> Pod:
        pod = await self._start_pod(name, profile, self._owner.labels)
        try:
            pod.traits = await self._confine_and_measure(pod, profile)
        except BaseException:
            await pod.destroy()
            raise
        pod.hand_over(listener)
        return pod

    async def _start_pod(self, name: str, profile: Profile, labels: Mapping[str, str]) -> Pod:
        manifest = confinement.pod(name, profile, self._settings, labels)
        made = await self._cluster.call("POST", self._cluster.pods, manifest)
        pod = Pod(self._cluster, made["metadata"]["name"], self._unremoved)
        try:
            await self._remove_unremoved()
            await pod.start(self._settings.schedule_s)
        except BaseException:
            await pod.destroy()
            raise
        return pod

    async def _confine_and_measure(self, pod: Pod, profile: Profile) -> Traits:
        policies = (await self._cluster.call("GET", self._cluster.network_policies))["items"]
        canary = await self._live_canary(profile.image) if survey.denies_all(policies) else None
        instructions = {
            "rlimits": confinement.rlimits(profile),
            "filter": await syscall_filter(),
            "check_python": True,
            "survey": {
                "cgroup_files": CGROUP_FILES,
                "canary": canary and (canary.address, _CANARY_PORT),
                "timeout_s": 0 if IsolationControl.NETWORK in profile.waive else _POLICY_LAG_S,
            },
        }
        found = read_findings(await pod.ask(bundle.pack_prelude(instructions)), profile)
        if canary and await self._live_canary(profile.image) is not canary:
            raise SandboxFailure("sandbox_broken", "The pod that tests the network policy was lost during the test.")
        return survey.traits_of(found, profile, policies)

    async def _live_canary(self, image: str) -> Pod:
        async with self._canary_in_use:
            if self._canary:
                with suppress(SandboxFailure):
                    await self._canary.ask(b"\n")
                    return self._canary
                await self._canary.destroy()
            self._canary = None
            profile = Profile(image=image, memory_mb=64, cpus=0.25)
            self._canary = await self._start_pod("canary", profile, self._owner.labels | survey.CANARY_LABELS)
            await self._canary.ask(bundle.pack_prelude({"listen": _CANARY_PORT}) + b"\n")
            return self._canary

    async def _remove_unremoved(self) -> None:
        """Delete the pods that were destroyed while the cluster was out of reach."""
        while self._unremoved:
            if not await remove(self._cluster, name := self._unremoved.pop()):
                self._unremoved.add(name)
                return

    async def remove_own(self) -> None:
        with suppress(SandboxFailure):
            mine = f"{CONTROLLER_LABEL}={self._owner.controller_id}"
            for pod in (await self._cluster.call("GET", self._cluster.pods, labelSelector=mine))["items"]:
                await remove(self._cluster, pod["metadata"]["name"])

    async def remove_abandoned(self) -> None:
        """Delete old pods that are not running. A pod that gets no input ends by itself, so one that runs is in use."""
        await self._remove_unremoved()
        stopped = {"labelSelector": f"{STORE_LABEL}={self._owner.store_id}", "fieldSelector": "status.phase!=Running"}
        with suppress(SandboxFailure):
            for pod in (await self._cluster.call("GET", self._cluster.pods, None, **stopped))["items"]:
                made_at = datetime.fromisoformat(pod["metadata"]["creationTimestamp"]).timestamp()
                if time.time() - made_at > max(ABANDONED_AFTER_S, self._settings.schedule_s + self._settings.timeout_s):
                    await remove(self._cluster, pod["metadata"]["name"])

    async def close(self) -> None:
        if self._canary:
            await self._canary.destroy()
        await self._remove_unremoved()
        await self._cluster.close()
