"""Runs the controller's and the edge's systemd units under real systemd, and crashes each while an output is on."""

import json

from tests.support.bench import bench
from tests.support.edge_deployment import EdgeDeployment
from tests.support.virtual_machine import until_in_guest


def marks(vm, path):
    return vm.run(f"cat {path} || true").split()


def switch_on(agent, operator):
    def is_online():
        return [device["status"] for device in operator.call("devices.list").result["devices"]] == ["online"]

    until_in_guest(is_online)
    agent.call("bench.heat", "supply", {"on": True})


def test_the_controllers_unit_confines_it_and_reloads_it(vm, unit):
    unit.await_ready()
    process = unit.show("MainPID")
    status = dict(
        line.split(":\t") for line in vm.run(f"grep -E '^(CapBnd|NoNew)' /proc/{process}/status").splitlines()
    )
    assert (vm.run(f"ps -o user= {process}"), int(status["CapBnd"], 16), status["NoNewPrivs"]) == ("reach", 0, "1")

    vm.run("systemctl reload reachd")
    until_in_guest(lambda: "asked to reload" in unit.log())
    assert unit.show("MainPID") == process


def test_when_the_controller_crashes_its_local_edge_switches_the_output_off_and_systemd_restarts_both(vm, unit):
    path = "/var/lib/reach/supply.marks"
    unit.await_ready()
    with unit.client() as agent, unit.client("operator") as operator:
        agent.workspace().start(["sleep", "3000"])
        switch_on(agent, operator)
    crashed = unit.show("MainPID")
    assert (marks(vm, path), bool(vm.sandbox_cgroups(of_the_user=False))) == (["on"], True)

    # With the restart held back, only the edge that was running can have switched it off.
    vm.run("mkdir -p /run/systemd/system/reachd.service.d")
    hold = "[Service]\nExecStartPre=/bin/sh -c 'until [ -e /run/may-start ]; do sleep 1; done'\n"
    vm.run("cat > /run/systemd/system/reachd.service.d/hold.conf; systemctl daemon-reload", stdin=hold.encode())
    unit.kill()
    until_in_guest(lambda: unit.show("SubState") == "start-pre")
    assert marks(vm, path) == ["on", "off"]
    until_in_guest(lambda: not vm.sandbox_cgroups(of_the_user=False))

    vm.run("touch /run/may-start")
    unit.await_ready()
    assert unit.show("MainPID") != crashed
    with unit.client() as agent, unit.client("operator") as operator:
        switch_on(agent, operator)
    vm.run("systemctl stop reachd")
    assert (marks(vm, path), unit.show("Result")) == (["on", "off", "on", "off"], "success")


def test_when_an_edge_crashes_systemd_restarts_it_and_it_switches_the_output_off(vm, tmp_path):
    folder, path = "/home/ordinary/shed", "/home/ordinary/shed/state/supply.marks"
    with EdgeDeployment(tmp_path) as site:
        vm.forward(site.broker.url.partition("://")[2], from_guest=True)
        edge_file = json.dumps(site.way | {"state": "state", "devices": {"supply": bench(driver="bench:Bench")}})
        vm.run(f"mkdir {folder}; cat > {folder}/edge.yaml; ln -s {path} {folder}", "ordinary", edge_file.encode())
        script = f"cd {folder}; reach-edge enroll -; reach-edge unit > reach-edge.service"
        vm.run(script, "ordinary", str(site.invite("shed")).encode())
        vm.run(f"cp {folder}/reach-edge.service /etc/systemd/system; systemctl enable --now reach-edge")

        switch_on(site.agent, site.operator)
        assert marks(vm, path) == ["on"]
        vm.run("systemctl kill --signal KILL reach-edge")
        until_in_guest(lambda: marks(vm, path) == ["on", "off"])

        until_in_guest(lambda: vm.run("journalctl --unit reach-edge").count(": online") == 2)
        switch_on(site.agent, site.operator)
        vm.run("systemctl disable --now reach-edge")
        assert marks(vm, path) == ["on", "off", "on", "off"]
