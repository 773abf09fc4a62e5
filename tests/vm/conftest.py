"""The virtual machine, which boots once for all the tests in this folder, and the controller under our systemd unit."""

import json

import pytest

from tests.adapters.sandbox.test_engine_contract import LIMITS
from tests.support.bench import bench
from tests.support.edge_deployment import OPERATE
from tests.support.guest_installations import ServiceInstallation
from tests.support.installation import ROOT
from tests.support.virtual_machine import IMAGE, SLOW_S, VirtualMachine


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.vm)
    item.add_marker(pytest.mark.timeout(SLOW_S))


@pytest.fixture(scope="session")
def vm():
    with VirtualMachine() as machine:
        driver = (ROOT / "tests/support/bench.py").read_bytes()
        machine.run("cat > $(echo /opt/reach/lib/python3.*/site-packages)/bench.py", stdin=driver)
        yield machine


@pytest.fixture(scope="session")
def unit(vm, tmp_path_factory):
    """A controller under our systemd unit, with rootful Docker and a local edge that has one fake device."""
    vm.run(f"docker import /srv/image.tar {IMAGE}")
    site = ServiceInstallation(vm, tmp_path_factory.mktemp("unit"), {"timeout_s": SLOW_S}, LIMITS, [OPERATE])
    (site.folder / "edge.yaml").write_text(json.dumps({"devices": {"supply": bench(driver="bench:Bench")}}))
    # The fake device records what it does beside edge.yaml, where the unit may not write.
    vm.run("mkdir /etc/reach; ln -s /var/lib/reach/supply.marks /etc/reach")
    with site:
        yield site
