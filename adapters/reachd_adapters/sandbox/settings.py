"""The keys `engine` and `profiles` of `reach.yaml`."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from reachd_adapters.sandbox.profile import Profiles
from reachd_edge.files.model import FileModel, LocatedError, matching

_KEYS = {
    "docker": {"hosts", "timeout_s"},
    "bubblewrap": {"roots"},
    "kubernetes": {"namespace", "kubeconfig", "context", "node_selector", "pull_secrets", "schedule_s", "timeout_s"},
}
_URL = matching(r"unix:///\S+|tcp://([\w.-]+|\[[\da-fA-F:]+\]):\d{1,5}", "unix:///path or tcp://host:port")
_LABEL = matching(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", "up to 63 lower-case letters, digits and hyphens")


class ClientTls(FileModel):
    """The PEM files for mutual TLS with a Docker host."""

    ca: str
    """The authority that signed the host's certificate."""
    certificate: str
    """The controller's client certificate."""
    key: str
    """That certificate's private key."""


class HostSettings(FileModel):
    """One Docker host.

    A sandbox goes to the host with the most memory left after the limits of the sandboxes there, whichever controller
    started them. A host that is down, refuses, or takes over two seconds to answer is skipped until it recovers. Each
    host needs the images: run `reach images build` with `DOCKER_HOST` set to it, or use `docker save` and `docker
    load`.
    """

    url: Annotated[str, _URL]
    """The host's address, as `unix:///path` or `tcp://host:port`."""
    tls: ClientTls | None = None
    """The files for mutual TLS, which a `tcp://` address requires."""

    @model_validator(mode="after")
    def _tcp_needs_tls(self) -> Self:
        if self.url.startswith("tcp:") and not self.tls:
            raise LocatedError(
                ["url"], "whoever reaches this port is root there; add `tls` with ca, certificate and key"
            )
        if self.url.startswith("unix:") and self.tls:
            raise LocatedError(["tls"], "this is only for a tcp:// address")
        return self


class EngineSettings(FileModel):
    """The engine that starts and destroys sandboxes. A controller never changes to another engine by itself.

    The runner, the profiles and the syscall list are the same on each engine, and one test suite checks that they
    behave alike. These isolation controls depend on the engine and its host: `syscalls`, `memory`, `swap`, `cpu`,
    `processes`, `network` and `host_files`. If one is not enforced, a run fails with `lock_missing` until the profile
    lists it under `waive`.

    **Podman** is used with `kind: docker`, through its socket in `DOCKER_HOST`. Each container adds our syscall list
    to Podman's own from inside, which needs libseccomp on the controller's machine, and reads its limits from its
    cgroup. The number of files is bounded only by memory. If the runner itself is killed for lack of memory, Podman
    does not say so, and the run fails with `sandbox_lost`. A profile cannot name a `runtime`. If `containers.conf` adds
    a volume or a device to every container, `host_files` is absent. Older versions copy the host's `/etc/hosts`, which
    makes it best effort until that file has `base_hosts_file = "none"`.

    **Rootless Docker and Podman** can limit memory, CPU time and processes only under cgroup v2 and systemd.

    **Docker with gVisor.** A profile selects gVisor with `runtime: runsc`. With a runtime that the controller does not
    know, every isolation control must be waived. gVisor differs from the default runtime, runc, in these ways:

    - System calls reach gVisor's kernel without our syscall list, and not the host's kernel through it.
    - A container serves one run, not all of one caller's runs, so each run pays for a start.
    - Running out of memory ends the whole sandbox, not just the job. A workspace is lost, and says so.
    - Code that tries to can exceed `processes`, until it reaches the memory limit or ends the sandbox.
    - Processor time is overstated on a busy host, most for a job that forks, so leave room in `cpu_s`.
    - The number of files is bounded only by memory.
    - A job can kill its runner, or forge its own results.

    Debian 12's `runsc` is from 2022. Under it, `ls` fails with "Invalid argument", and a daemon that leaves its session
    can be killed before its job ends. Debian 13's has neither fault. Under Debian 12's, a job that meets a limit as it
    forks has also been seen to hang its sandbox until its timeout.

    **bubblewrap** has no images. Without `roots`, a built-in profile runs the machine's own `python3` and sees its
    `/usr`, read-only, with nothing of `/home` or `/var` and no settings from `/etc`. That is what `host_files` waives.
    No sandbox starts if it would see the folder of `reach.yaml`, as under `/usr/local/etc`, or the store, the `state`
    folder, a secret's file or the TLS key. The profile does not cap the number of files. Where AppArmor restricts user
    namespaces, as on Ubuntu 24.04, `bwrap` needs an AppArmor profile that allows them.

    Each sandbox has a cgroup below the controller's, if that is delegated to it. Under cgroup v2, set `Delegate=yes` in
    the controller's unit, or start it with `systemd-run --user --scope -p Delegate=yes`; either needs systemd 251 or
    later. Under v1, the controller must be able to write its own cgroups, as root can. Without a cgroup:

    - `memory` lets each process have `memory_mb` of private memory, and past that the process gets an error, such as
      `MemoryError`. Each thread's stack counts, usually as 8 MB. Shared memory does not.
    - `processes` is an rlimit, which before Linux 5.14 counts all of the user's processes. No run ends as
      `process_limit`.
    - `cpu` and `swap` are absent. `timeout_s` and `cpu_s` still hold.

    **Kubernetes** runs each sandbox in a pod with no service-account token and a random user id of its own. A pod
    reserves all of its `memory_mb`, and a tenth of its `cpus`. It ends when its controller's connection does, and is
    then deleted. An evicted pod fails its run with `sandbox_lost`.

    Before any job, a pod measures its isolation controls. It loads the syscall list, reads its own cgroup limits, and
    tries to reach a canary: one more pod, which only listens. The network policy `open-canary` lets it in, which makes
    this a test of the pod's own egress rule; without that policy, `network` is only best effort. If the pod still gets
    through after five seconds, or if a policy in the namespace allows anything else, `network` is absent. A profile's
    `runtime` names a runtime class, from inside which only the network can be measured, so the other five controls must
    be waived.

    - A pod is measured once, as it starts. Policies of other kinds, such as a plugin's own or cluster-wide ones, are
      not read.
    - Most network plugins let a pod reach its own node whatever the policy, and the canary does not test that. Give
      sandboxes nodes of their own, with no service or metadata address that trusts its callers.
    - Nothing that a sandbox prints reaches the node's container log. The controller speaks to it over an exec stream,
      which a second container of the pod, `relay`, hands to it. That reserves 16 MiB more, with a limit of 64.
    - `processes` is an rlimit, so no run ends as `process_limit`. The number of files is bounded only by memory.
    - Under cgroup v2 the kubelet kills a whole container that runs out of memory, and a workspace is lost, unless it
      has `singleProcessOOMKill` (1.32 or later).
    """

    kind: Literal["docker", "bubblewrap", "kubernetes"] = "docker"
    """Which engine to use. `docker` needs Docker 20.10 or later, or Podman. `bubblewrap` needs bubblewrap 0.7 or later,
    libseccomp and user namespaces. `kubernetes` needs `reachd[kubernetes]`, libseccomp, and a network plugin that
    enforces policies.
    """

    hosts: list[HostSettings] = Field([], max_length=64)
    """For Docker, the hosts to spread sandboxes over. The default is the one that the `docker` command would use, on
    a Unix socket.
    """

    timeout_s: float = Field(30, ge=1, le=3600)
    """For Docker and Kubernetes, how long the engine may take to answer one request, as to create a container."""

    roots: dict[str, str] = {}
    """For bubblewrap, a root folder for each image name, as in `{"reachd-python:latest": /srv/roots/python}`. Unpack
    an image with `docker export`, or make a root with `mmdebstrap`, in a folder that the user `nobody` can read.
    An image's `ENV` is lost when it is unpacked, so its `python3` must be on the standard `PATH`. An image that
    was built from a requirements file has its packages in `/opt/packages`, where they are not found.
    """

    namespace: Annotated[str, _LABEL] = "reach-sandboxes"
    """For Kubernetes, the namespace of the pods."""
    kubeconfig: str | None = None
    """For Kubernetes, the kubeconfig file. The default is the service account in a pod, and elsewhere what `kubectl`
    uses. An `exec` plugin has 30 s to answer.
    """
    context: str | None = None
    """For Kubernetes, the context in that file. The default is its current context."""
    node_selector: dict[str, str] = {}
    """For Kubernetes, the labels of the nodes to use."""
    pull_secrets: list[str] = []
    """For Kubernetes, the names of image pull secrets in that namespace."""
    schedule_s: float = Field(60, ge=1, le=3600)
    """For Kubernetes, how long a pod may take to start, before the run fails with the cluster's reason."""

    @model_validator(mode="after")
    def _keys_fit_the_kind(self) -> Self:
        for kind, keys in _KEYS.items():
            if strays := (keys - _KEYS[self.kind]) & self.model_fields_set:
                raise LocatedError([min(strays)], f"this is for `kind: {kind}`, and the kind here is {self.kind}")
        for index, host in enumerate(self.hosts):
            if any(earlier.url == host.url for earlier in self.hosts[:index]):
                raise LocatedError(["hosts", index], "this host is listed twice")
        return self

    @property
    def is_local(self) -> bool:
        """Whether sandboxes run on the controller's machine, or in a virtual machine on it."""
        return self.kind != "kubernetes" and not self.hosts


class SandboxSettings(FileModel):
    """The engine and the profiles of sandboxes."""

    engine: EngineSettings = EngineSettings()
    profiles: Profiles = Profiles({})
