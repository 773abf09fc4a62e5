"""Builds the sandbox images, on a registry's Debian base or on one bootstrapped from Debian's packages."""

import hashlib
import io
import os
import shutil
import ssl
import tempfile
from collections.abc import Callable, Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

import docker
from docker.errors import APIError, DockerException, ImageNotFound

from reachd_images import bootstrap
from reachd_images.names import DEFAULT_DEBIAN, bootstrapped_base, image_name, registry_base

BUILT_IN = ("python", "data", "node")
_RECIPE_LABEL = "reachd.recipe"
_TEMPORARY_LABEL = "reachd.temporary"
_PIP_SETTINGS = ("index-url", "extra-index-url", "trusted-host", "proxy")


class BuildError(Exception):
    """An image could not be built. The message says why."""


def _recipe(name: str) -> bytes:
    return files("reachd_images").joinpath("dockerfiles", f"{name}.Dockerfile").read_bytes()


def _recipe_digest(name: str) -> str:
    return hashlib.sha256(_recipe("python") + _recipe(name)).hexdigest()[:16]


class Builder:
    """Builds images on one Docker host. It calls `announce` for each step, and `log` for each line of output."""

    def __init__(
        self,
        client: docker.DockerClient,
        announce: Callable[[str], None],
        log: Callable[[str], None],
        *,
        base: str | None = None,
        prefix: str = "reachd",
        debian: int = DEFAULT_DEBIAN,
    ) -> None:
        self._client = client
        self._announce = announce
        self._log = log
        self._base = base
        self._prefix = prefix
        self._debian = debian

    def _image(self, name: str) -> str:
        return image_name(name, self._prefix, self._debian)

    def ensure(self, names: tuple[str, ...] = BUILT_IN, *, rebuild: bool = False) -> list[str]:
        """Build those of the built-in images that are missing or out of date. Returns the ones that it built."""
        wanted = [name for name in BUILT_IN if name in names or name == "python"]
        stale = [name for name in wanted if (rebuild and name in names) or not self._is_current(name)]
        for name in stale:
            base = self._find_base() if name == "python" else self._image("python")
            labels = {_RECIPE_LABEL: _recipe_digest(name)}
            self._build(name, base, fileobj=io.BytesIO(_recipe(name)), labels=labels, nocache=rebuild)
        return [self._image(name) for name in stale]

    def from_requirements(self, name: str, requirements: Path) -> str:
        """Build an image that adds a pip requirements file to the Python image, and return its name."""
        with tempfile.TemporaryDirectory() as folder:
            context = Path(folder)
            shutil.copyfile(requirements, context / "requirements.txt")
            (context / "Dockerfile").write_bytes(_recipe("requirements"))
            _pass_on_pip_settings(context)
            self.ensure(("python",))
            build_id = os.urandom(8).hex()
            try:
                self._build(name, self._image("python"), {"BUILD_ID": build_id}, path=folder)
            finally:
                self._delete_temporary_stage(build_id)
        return self._image(name)

    def _delete_temporary_stage(self, build_id: str) -> None:
        """Delete the layers that hold pip's settings. Docker would keep them, with any password in them."""
        label = f"{_TEMPORARY_LABEL}={build_id}"
        try:
            self._client.images.prune({"dangling": True, "label": label})
        except (DockerException, OSError) as error:
            remedy = f"Run `docker image prune --filter label={label}`."
            raise BuildError(f"The layers that hold pip's settings could not be deleted: {error}. {remedy}") from error

    def _labels(self, image: str) -> dict[str, str] | None:
        try:
            return dict(self._client.images.get(image).labels)
        except ImageNotFound:
            return None

    def _is_current(self, name: str) -> bool:
        return (self._labels(self._image(name)) or {}).get(_RECIPE_LABEL) == _recipe_digest(name)

    def _find_base(self) -> str:
        base = self._base or registry_base(self._debian)
        bootstrapped = bootstrapped_base(self._debian)
        if self._labels(base) is not None:
            return base
        if base != bootstrapped:
            self._announce(f"Pulling {base}")
            try:
                self._client.images.pull(base)
                return base
            except APIError as error:
                if self._base:
                    raise BuildError(f"Cannot pull {base}: {error.explanation}") from error
                self._announce("No registry answered; using Debian's packages instead")
        if self._labels(bootstrapped) is None:
            self._bootstrap()
        return bootstrapped

    def _bootstrap(self) -> None:
        self._announce("Bootstrapping a Debian root")
        repository, tag = bootstrapped_base(self._debian).split(":")
        with tempfile.TemporaryDirectory() as folder:
            try:
                archive = bootstrap.debian_root(self._debian, Path(folder), self._log)
            except bootstrap.BootstrapError as error:
                raise BuildError(str(error)) from error
            self._client.api.import_image_from_file(str(archive), repository=repository, tag=tag)

    def _build(self, name: str, base: str, arguments: Mapping[str, str] | None = None, **options: Any) -> None:
        tag = self._image(name)
        self._announce(f"Building {tag}")
        printed: list[str] = []
        try:
            for event in self._client.api.build(
                tag=tag,
                buildargs={"BASE": base, **(arguments or {})},
                network_mode="host",
                rm=True,
                forcerm=True,
                decode=True,
                **options,
            ):
                for line in filter(None, event.get("stream", "").splitlines()):
                    printed.append(line)
                    self._log(line)
                if "error" in event:
                    raise BuildError("\n".join([f"Building {tag} failed:", *printed[-8:], event["error"]]))
        except (DockerException, OSError) as error:
            raise BuildError(f"Building {tag} failed: {error}") from error


def _pass_on_pip_settings(context: Path) -> None:
    """Let pip in the build reach the same index as pip here, and trust the same authorities."""
    lines = ["[global]"]
    for setting in _PIP_SETTINGS:
        if value := os.environ.get("PIP_" + setting.upper().replace("-", "_")):
            lines.append(f"{setting} = {value}")
    if authorities := os.environ.get("PIP_CERT") or ssl.get_default_verify_paths().cafile:
        shutil.copyfile(authorities, context / "authorities.pem")
        lines.append("cert = /context/authorities.pem")
    (context / "pip.conf").write_text("\n".join(lines) + "\n")
