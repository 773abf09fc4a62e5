"""A Debian 13 virtual machine, with systemd, cgroup v2 and AppArmor, which the tests reach by SSH on loopback.

The processor is emulated, so everything in the guest is ten to twenty times slower than outside. The guest has no
route to any network.
"""

import os
import re
import shlex
import subprocess
import sys
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

import docker

from reachd_images.bootstrap import mirrors
from tests.support.installation import ROOT
from tests.support.machine import AS_ROOT
from tests.support.ports import free_port
from tests.support.waiting import until

IMAGE = "reachd-python:latest"
SLOW_S = 600
"""The longest that anything in the guest is waited for."""

_CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "reachd-tests/vm"
# Each engine in the guest takes about a second to import every 3 MB, and no test there uses these files.
_LEFT_OUT_OF_THE_IMAGE = re.compile(
    r"(dev|var|usr/(share|include|sbin|libexec)|usr/lib/(apt|python3/dist-packages|x86_64-linux-gnu/(gconv|perl-base))"
    r"|usr/lib/python3\.\d+/(test|idlelib|tkinter|pydoc_data|turtledemo))/."
    r"|usr/lib/x86_64-linux-gnu/lib(apt|db-|stdc\+\+|tcl|tk|X|xcb|BLT|freetype|fontconfig|sqlite|krb5)"
)


def until_in_guest(condition):
    """Poll a condition seldom, because each look into the guest takes processor time from what is waited for."""
    return until(condition, SLOW_S, poll_s=1)


class VirtualMachine:
    """The guest, which runs inside `with`. It has the accounts `root` and `ordinary`, and the product in /opt/reach."""

    def __enter__(self):
        self._scratch = tempfile.TemporaryDirectory(prefix="vm-")  # Socket paths must be short.
        self._folder, self._ssh_port = Path(self._scratch.name), free_port()
        self._processes, self._users = [], set()
        try:
            self._build_disk()
            self._boot()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        for process in reversed(self._processes):
            process.kill()
            process.wait()
        self._scratch.cleanup()

    def _build_disk(self):
        folder = self._folder
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key"], check=True)
        subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, ROOT], check=True)
        _export_image(folder / "image.tar")
        arguments = [_CACHE, folder, *folder.glob("*.whl"), *mirrors("trixie", folder)]
        subprocess.run([*AS_ROOT, ROOT / "tests/vm/build-disk.sh", *arguments], check=True)

    def _boot(self):
        command = ["qemu-system-x86_64", "-accel", "tcg", "-machine", "q35", "-cpu", "Nehalem", "-smp", "2", "-m", "4G"]
        command += ["-nodefaults", "-display", "none", "-serial", "file:console.log", "-device", "virtio-rng-pci"]
        command += ["-kernel", "kernel", "-initrd", "initrd", "-drive", "file=disk,format=raw,if=virtio,cache=unsafe"]
        command += ["-append", "root=/dev/vda rw console=ttyS0 quiet mitigations=off cryptomgr.notests"]
        command += ["-nic", f"user,model=virtio-net-pci,restrict=on,hostfwd=tcp:127.0.0.1:{self._ssh_port}-:22"]
        self._processes.append(qemu := subprocess.Popen(command, cwd=self._folder, stdin=subprocess.DEVNULL))

        def answers():
            assert qemu.poll() is None, (self._folder / "console.log").read_text(errors="replace")
            probe = [*self._ssh("root", "-o", "ConnectTimeout=5"), "true"]
            return subprocess.run(probe, stdin=subprocess.DEVNULL, capture_output=True).returncode == 0

        until_in_guest(answers)
        self.run("systemctl is-system-running --wait || systemctl --failed")

    def _ssh(self, user, *options):
        settings = {
            "ControlPath": self._folder / f"{user}.socket",
            "UserKnownHostsFile": self._folder / "known_hosts",
            "StrictHostKeyChecking": "accept-new",
            "BatchMode": "yes",
            "LogLevel": "ERROR",
        }
        words = ["ssh", "-F", "none", "-i", str(self._folder / "key"), "-p", str(self._ssh_port), *options]
        return [*words, *(f"-o{name}={value}" for name, value in settings.items()), f"{user}@127.0.0.1"]

    def _log_in(self, user):
        """Open the user's one login session, which later commands share."""
        if user not in self._users:
            self._processes.append(subprocess.Popen(self._ssh(user, "-MN"), stdin=subprocess.DEVNULL))
            until((self._folder / f"{user}.socket").exists, SLOW_S)
            self._users.add(user)

    def command(self, script, user="root"):
        """Return the command line that runs a shell script in the guest, and stops at its first error."""
        self._log_in(user)
        return [*self._ssh(user), shlex.join(["bash", "-ec", f"export PATH=/opt/reach/bin:$PATH\n{script}"])]

    def run(self, script, user="root", stdin=b""):
        """Run a shell script in the guest, and return its output. It must succeed."""
        done = subprocess.run(self.command(script, user), input=stdin, capture_output=True, timeout=SLOW_S)
        assert done.returncode == 0, (done.stdout + done.stderr).decode(errors="replace")
        return done.stdout.decode().strip()

    def copy_in(self, folder, destination, user="root"):
        """Copy the contents of a folder into the guest."""
        archive = subprocess.run(["tar", "-cC", folder, "."], capture_output=True, check=True).stdout
        self.run(f"mkdir -p {destination}; tar -xmC {destination} --no-same-owner", user, archive)

    def sandbox_cgroups(self, *, of_the_user):
        """Return the cgroups of the sandboxes that belong to a user's engine, or else to the system's."""
        pattern = r".*/(docker|libpod|reachd)-[0-9a-f]{6}[^/]*"
        paths = self.run(f"find /sys/fs/cgroup -regextype egrep -regex '{pattern}' || true").split()
        return {path for path in paths if ("/user.slice/" in path) == of_the_user}

    def forward(self, address, *, from_guest=False):
        """Make a loopback address of this machine lead to the same one in the guest, or the other way round."""
        self._log_in("root")
        subprocess.run(
            self._ssh("root", "-O", "forward", "-R" if from_guest else "-L", f"{address}:{address}"), check=True
        )


def _export_image(path):
    """Write the stock image's files as a tar archive, without those in `_LEFT_OUT_OF_THE_IMAGE`."""
    with closing(docker.from_env()) as engine, tempfile.TemporaryFile() as exported:
        container = engine.containers.create(IMAGE, "true")
        try:
            exported.writelines(container.export())
        finally:
            container.remove()
        exported.seek(0)
        with tarfile.open(fileobj=exported) as whole, tarfile.open(path, "w") as smaller:
            for member in whole:
                if not any(map(_LEFT_OUT_OF_THE_IMAGE.match, [member.name, member.linkname * member.islnk()])):
                    smaller.addfile(member, whole.extractfile(member) if member.isfile() else None)
