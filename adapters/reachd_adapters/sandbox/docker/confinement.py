"""The whole confinement of a Docker sandbox, as the engine's API takes it. The syscall list is `syscalls.toml`."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from reachd_adapters.sandbox.docker.interpreter import DEFAULT_PATH
from reachd_adapters.sandbox.profile import FILES_PER_MB, MIB, NOBODY, RLIMITS, Profile
from reachd_images import bundle, seccomp

_MASKED = "ro,size=4k"


def container(profile: Profile, labels: Mapping[str, str], image_volumes: Iterable[str] = ()) -> dict[str, Any]:
    """Return the configuration with which Docker creates a sandbox's container."""
    # Root owns each mount: if the job did, its chmod and extended attributes would survive a scrub.
    scratch = {
        path: f"rw,exec,nosuid,nodev,mode=1777,size={size_mb}m,nr_inodes={size_mb * FILES_PER_MB}"
        for path, size_mb in profile.mounts_mb.items()
    }
    # Docker would make these writable, beyond the scrub's reach and, for volumes, on the host's disk.
    masked = dict.fromkeys(["/dev/mqueue", *(path.rstrip("/") for path in image_volumes)], _MASKED)
    return {
        "Image": profile.image,
        "Entrypoint": list(bundle.COMMAND),
        "Cmd": [],
        "Healthcheck": {"Test": ["NONE"]},
        "Labels": dict(labels),
        "User": f"{NOBODY}:{NOBODY}",
        "Hostname": "sandbox",
        "WorkingDir": "/",
        "Env": [f"{name}={value}" for name, value in profile.environment.items()],
        # Stdin closes with the controller's connection, the runner exits, and the container is removed.
        "OpenStdin": True,
        "StdinOnce": True,
        "AttachStdin": True,
        "StopSignal": "SIGKILL",
        "HostConfig": {
            "Runtime": profile.runtime or "",
            "AutoRemove": True,
            "Init": False,
            "LogConfig": {"Type": "none"},
            "CapDrop": ["ALL"],
            "SecurityOpt": ["no-new-privileges", f"seccomp={json.dumps(seccomp.oci_profile())}"],
            "ReadonlyRootfs": True,
            "Tmpfs": masked | scratch,
            "IpcMode": "private",
            "NetworkMode": "none",
            "ExtraHosts": ["sandbox:127.0.0.1"],
            "Memory": profile.memory_mb * MIB,
            "MemorySwap": profile.memory_mb * MIB,
            "CpuPeriod": 100_000,
            "CpuQuota": round(profile.cpus * 100_000),
            "PidsLimit": profile.processes,
            "Ulimits": [{"Name": name.lower(), "Soft": soft, "Hard": hard} for name, (soft, hard) in RLIMITS.items()],
        },
    }


def adapt_to_podman(config: dict[str, Any], image_environment: Iterable[str]) -> None:
    """Leave out the options that Podman rejects, and close the mounts that it adds. See `podman.py`."""
    # Without its defaults, the container gets no variable from containers.conf, and none from its image either.
    config["Env"], config["UnsetEnvAll"] = [f"PATH={DEFAULT_PATH}", *image_environment, *config["Env"]], True
    host = config["HostConfig"]
    del host["Ulimits"]  # Rootless Podman ignores them, so the prelude sets them.
    # On Fedora and Red Hat, /run/secrets would hold the host's subscription keys.
    host["SecurityOpt"] = ["no-new-privileges", "mask=/run/secrets"]
    host["PidMode"] = host["UTSMode"] = "private"  # Or containers.conf would decide.
    mounts = dict.fromkeys(["/run", "/var/tmp"], _MASKED) | host["Tmpfs"]
    host["Tmpfs"] = {path: options.partition(",nr_inodes=")[0] + ",notmpcopyup" for path, options in mounts.items()}


def adapt_to_gvisor(config: dict[str, Any], profile: Profile) -> None:
    """Make jobs reach gVisor's process limit before the host's.

    The host counts gVisor's own threads, and gVisor dies when it is refused one.
    """
    config["HostConfig"]["PidsLimit"] = 128 + 8 * profile.processes
    config["HostConfig"]["Ulimits"].append({"Name": "nproc", "Soft": profile.processes, "Hard": profile.processes})
