"""Installations whose controller runs in the virtual machine, while their clients run outside."""

import json
import re
import shlex

from ruamel.yaml import YAML

from tests.support.installation import NO_SANDBOXES, ROOT, SQLITE, Installation
from tests.support.ports import free_port
from tests.support.virtual_machine import SLOW_S, until_in_guest

_SLOW_PROFILE = {"start_timeout_s": SLOW_S, "grace_s": 60, "timeout_s": 60, "warm": 1}


class GuestInstallation(Installation):
    """The settings that suit an emulated machine, and the commands that run there.

    The files are written outside, where that is quick, and copied into the guest.
    """

    user = None
    own_folder = None
    """The installation's folder in the guest."""

    def __init__(self, vm, folder, engine, profile, rules=()):
        self.vm, self.kernel_release = vm, vm.run("uname -r")
        profiles = NO_SANDBOXES | {"python": _SLOW_PROFILE | profile}
        super().__init__(folder, rules, store=SQLITE, engine=engine, profiles=profiles)

    def doctor(self):
        checks = json.loads(self.vm.run(f"({self._reach('doctor --json')}) || true", self.user))
        return {check["subject"]: check for check in checks}


class UserInstallation(GuestInstallation):
    """A controller that the account `ordinary` starts from a login shell, with `launcher` before the command."""

    user = "ordinary"

    def __init__(self, vm, folder, engine, profile, launcher=""):
        super().__init__(vm, folder, engine, profile)
        self.own_folder, self._launcher = f"/home/ordinary/{folder.name}", launcher
        # `start` appends the words for a controller outside, which the `#` turns into a comment.
        *ssh, script = vm.command(f"echo $$ > {self.own_folder}/pid; {self._reach('serve')}", self.user)
        self.program = [*ssh, f"exec {script} #"]

    def __enter__(self):
        self.vm.copy_in(self.folder, self.own_folder, self.user)
        self.vm.forward(self.address)
        return self.start()

    def _reach(self, words):
        return f"exec {self._launcher} reach {words} -c {self.own_folder}/reach.yaml"

    def _signal(self, name):
        process, self.process = self.process, None
        self.vm.run(f"kill -{name} $(cat {self.own_folder}/pid)", self.user)
        return process.wait(SLOW_S)

    def stop(self):
        if self.process:
            assert self._signal("TERM") == 0, self.log()

    def kill(self):
        self._signal("KILL")


class ServiceInstallation(GuestInstallation):
    """A controller under our systemd unit, installed by the commands of the deployment guide."""

    user, own_folder = "root", "/etc/reach"

    def __enter__(self):
        guide = (ROOT / "docs/guides/deploy.md").read_text()
        commands = re.search(r"## systemd\n.*?```bash\n(.*?)```", guide, re.DOTALL)[1].replace("sudo ", "")
        # The disk already has the product, and the guest has no network with which to build an image.
        add_user, initialise, enable = (
            line for line in commands.splitlines() if "pip install" not in line and "images build" not in line
        )
        port = self.address.rpartition(":")[2]
        self.vm.run(f"{add_user}\n{initialise} --port {port} --http-port {free_port()}")
        self._adopt_the_guests_files()
        self.vm.forward(self.address)
        self.vm.run(f"cd /srv\n{enable}")
        return self

    def _adopt_the_guests_files(self):
        """Copy the guest's tokens out, and put this installation's settings and rules in."""
        for name in ("agent.env", "operator.env"):
            (self.folder / name).write_text(self.vm.run(f"cat /etc/reach/{name}"))
        self.configure(store=YAML(typ="safe").load(self.vm.run("cat /etc/reach/reach.yaml"))["store"])
        for path in (self.config_path, self.policy_path, *self.folder.glob("edge.yaml")):
            self.vm.run(f"cat > /etc/reach/{path.name}", stdin=path.read_bytes())

    def _reach(self, words):
        return f"cd /; runuser -u reach -- reach {words} -c /etc/reach/reach.yaml"

    def show(self, name):
        """Return one property of the unit."""
        return self.vm.run(f"systemctl show --value --property {shlex.quote(name)} reachd")

    def log(self):
        return self.vm.run("journalctl --unit reachd --output cat")

    def stop(self):
        self.vm.run("systemctl disable --now reachd")
        assert self.show("Result") == "success", self.log()

    def kill(self):
        crashed = self.show("MainPID")
        self.vm.run("systemctl kill --kill-whom main --signal KILL reachd")
        until_in_guest(lambda: self.show("MainPID") != crashed)

    def await_ready(self):
        until_in_guest(lambda: self.show("SubState") == "running")
