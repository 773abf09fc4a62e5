"""Building images, and using one's own."""

import io
import re
import zipfile
from contextlib import nullcontext

import docker
import pytest

from reachd import TaskFailed
from reachd_images.build import Builder, BuildError
from tests.support.images import python_on_debian_12
from tests.support.installation import NO_SANDBOXES, Installation
from tests.support.ports import free_port
from tests.support.waiting import until
from tests.support.web import serving

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(600)]
BASE = "reachd-python:latest"
PREFIX = "reachd-test"
WHEEL = "tiny-1.0-py3-none-any.whl"
VENV = "python3 -m venv --without-pip"
LINK_TO_THE_VENV = "ln -s /root/venv/bin/python3 /usr/local/bin"


@pytest.fixture
def engine():
    client = docker.from_env(timeout=600)
    yield client
    for image in client.images.list(f"{PREFIX}-*"):
        for tag in image.tags:
            if tag.startswith(f"{PREFIX}-"):
                client.images.remove(tag, force=True)


def derive(engine, name, *lines):
    recipe = "\n".join([f"FROM {BASE}", *lines])
    engine.images.build(fileobj=io.BytesIO(recipe.encode()), tag=f"{PREFIX}-{name}", rm=True)
    return f"{PREFIX}-{name}"


def write_wheel(folder):
    with zipfile.ZipFile(folder / WHEEL, "w") as wheel:
        wheel.writestr("tiny.py", "ANSWER = 42")
        wheel.writestr("tiny-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
        wheel.writestr("tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("tiny-1.0.dist-info/RECORD", "")


def test_images_build_on_a_named_base_and_only_when_missing(engine, tmp_path):
    stand_in = derive(engine, "base", "ENV FROM_THE_BASE=yes")
    steps = []
    builder = Builder(engine, steps.append, lambda line: None, base=stand_in, prefix=PREFIX)
    assert builder.ensure(("python",)) == [f"{PREFIX}-python:latest"]
    assert (builder.ensure(("python",)), steps) == ([], [f"Building {PREFIX}-python:latest"])

    profiles = NO_SANDBOXES | {"mine": {"image": f"{PREFIX}-python"}}
    with Installation(tmp_path, profiles=profiles) as site, site.client() as reach:
        assert reach.run("echo $FROM_THE_BASE", language="bash", profile="mine").stdout == "yes\n"


def test_a_failed_build_says_what_it_printed(engine):
    stand_in = derive(engine, "base", "RUN rm /usr/bin/apt-get")
    with pytest.raises(BuildError, match="apt-get: not found"):
        Builder(engine, print, print, base=stand_in, prefix=PREFIX).ensure(("python",))


def test_an_images_own_entrypoint_user_and_volumes_loosen_nothing(engine, tmp_path):
    lines = [
        "RUN mkdir -m 777 /data",
        "VOLUME /data",
        "USER root",
        'ENTRYPOINT ["false"]',
        'CMD ["x"]',
        "WORKDIR /data",
    ]
    profiles = NO_SANDBOXES | {"mine": {"image": derive(engine, "mine", *lines)}}
    with Installation(tmp_path, profiles=profiles) as site, site.client() as reach:
        result = reach.run("id -u; pwd; touch /data/x", language="bash", profile="mine")
    assert result.stdout == "65534\n/sandbox\n"
    assert "Read-only file system" in result.stderr


def test_an_unfit_image_or_preload_fails_with_the_cause(engine, tmp_path):
    profiles = {
        "no-python": {"image": derive(engine, "no-python", "RUN rm /usr/bin/python3")},
        "hidden-venv": {
            "image": derive(engine, "hidden-venv", f"RUN {VENV} /root/venv", "ENV PATH=/root/venv/bin:$PATH")
        },
        "hidden-link": {"image": derive(engine, "hidden-link", f"RUN {VENV} /root/venv && {LINK_TO_THE_VENV}")},
        "no-bash": {"image": derive(engine, "no-bash", "RUN rm /usr/bin/bash")},
        "no-module": {"image": BASE, "preload": ["absent"]},
    }
    causes = {
        "no-python": "has no python3 on its PATH",
        "hidden-venv": "first python3 is /root/venv/bin/python3, which the sandbox's user, nobody, cannot reach",
        "hidden-link": "first python3 is /usr/local/bin/python3, which the sandbox's user, nobody, cannot reach",
        "no-bash": "has no bash",
        "no-module": "No module named 'absent'",
    }
    with Installation(tmp_path, profiles=NO_SANDBOXES | profiles) as site, site.client() as reach:
        for profile, cause in causes.items():
            with pytest.raises(TaskFailed, match=cause):
                reach.run("true", language="bash", profile=profile)


def test_a_closed_folder_on_the_path_does_no_harm_if_it_has_no_python(engine, tmp_path):
    image = derive(engine, "mine", f"RUN {VENV} /opt/venv", "ENV PATH=/root/.cargo/bin:/opt/venv/bin:$PATH")
    with Installation(tmp_path, profiles=NO_SANDBOXES | {"mine": {"image": image}}) as site, site.client() as reach:
        assert reach.run("import sys; print(sys.prefix)", profile="mine").stdout == "/opt/venv\n"


def test_a_snapshot_from_debian_12_names_the_packages_that_will_not_import_on_debian_13(tmp_path):
    write_wheel(tmp_path)
    profiles = NO_SANDBOXES | {"python": {"warm": 0}, "old": {"image": python_on_debian_12(), "warm": 0}}
    with Installation(tmp_path / "site", profiles=profiles) as site, site.client() as reach:
        with reach.workspace("old") as box:
            box.files.upload(tmp_path / WHEEL)
            script = f"pip install {WHEEL} && {VENV} app/.venv && pip --python app/.venv install {WHEEL}"
            assert box.run(script, language="bash").exit_code == 0
            snapshot = box.snapshot()

        with reach.workspace("old", snapshot=snapshot.id) as box:
            assert (box.warnings, box.run("import tiny; print(tiny.ANSWER)").stdout) == ([], "42\n")

        with reach.workspace("python", snapshot=snapshot.id) as box:
            assert "No module named 'tiny'" in box.run("import tiny").stderr
            for warning, folder in zip(box.warnings, [".local", "app/.venv"], strict=True):
                assert f"in {folder} were installed for Python 3.11, and will not import" in warning
            box.run(f"pip install {WHEEL} && rm -r app", language="bash")
            mended = box.snapshot()

        created = site.reach("workspace", "create", "--snapshot", snapshot.id, "-p", "python")
        assert "Python 3.13: tiny==1.0. Install them again" in created.err
        with reach.workspace(snapshot=mended.id) as box:
            assert box.warnings == []


def test_a_preload_that_shares_memory_between_forks_is_never_reused(engine, tmp_path):
    module = "import mmap; note = mmap.mmap(-1, 1)"
    image = derive(engine, "shared", f"RUN echo '{module}' > /usr/lib/python3/dist-packages/shared.py")
    profiles = NO_SANDBOXES | {"mine": {"image": image, "preload": ["shared"]}}
    with Installation(tmp_path, profiles=profiles) as site, site.client() as reach:
        code = "from shared import note; print(note[0]); note[0] = 1"
        assert [reach.run(code, profile="mine").stdout for _ in range(2)] == ["0\n", "0\n"]


def test_a_requirements_file_becomes_a_profile_with_one_command(engine, tmp_path):
    write_wheel(tmp_path)
    with serving(tmp_path) as url, Installation(tmp_path / "site", profiles=NO_SANDBOXES) as site:
        requirements = tmp_path / "requirements.txt"
        requirements.write_bytes(f"\ufeff--no-index\r\n--find-links {url}\r\n\r\ntiny==1.0\r\n".encode())
        built = site.reach("images", "build", "test-tiny", "-r", requirements, "-c", site.config_path)
        assert built.returncode == 0, built.err
        until(lambda: "reloaded" in site.log())
        assert site.reach("run", "-p", "test-tiny", "-c", "import tiny; print(tiny.ANSWER)").out == "42\n"


@pytest.mark.parametrize("requirement", ["", "no-such-package"], ids=["built", "failed"])
def test_no_layer_that_held_pips_settings_outlasts_a_build(engine, tmp_path, monkeypatch, requirement):
    monkeypatch.setenv("PIP_INDEX_URL", f"http://ann:hunter2@127.0.0.1:{free_port()}/simple")
    requirements, printed = tmp_path / "requirements.txt", []
    requirements.write_text(f"--no-index\n{requirement}\n")
    engine.images.get(BASE).tag(f"{PREFIX}-python")
    builder = Builder(engine, lambda step: None, printed.append, prefix=PREFIX)
    with pytest.raises(BuildError) if requirement else nullcontext():
        builder.from_requirements("secretive", requirements)
    after_copy = "\n".join(printed).partition("COPY . /context")[2].partition("FROM ")[0]
    layers = re.findall(r"---> ([0-9a-f]{12})$", after_copy, re.M)
    assert len(layers) == (1 if requirement else 2)
    for layer in layers:
        with pytest.raises(docker.errors.ImageNotFound):
            engine.images.get(layer)
