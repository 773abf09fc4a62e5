"""Builds the sandbox images, on a registry's Debian base or on one bootstrapped from Debian's packages."""

import hashlib
import io
import os
import re
import shutil
import ssl
import tempfile
from collections.abc import Callable, Mapping, Sequence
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
# To apt, a name that ends in a hyphen is a package to remove.
_DEBIAN_PACKAGE = re.compile(r"[a-z0-9][a-z0-9+.-]*[a-z0-9+](:[a-z0-9]+)?(=[A-Za-z0-9.+:~-]*[A-Za-z0-9])?")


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
            self._build_recipe(name, self._image(name), base, labels=labels, nocache=rebuild)
        return [self._image(name) for name in stale]

    def from_packages(
        self,
        name: str,
        *,
        apt: Sequence[str] = (),
        requirements: Path | None = None,
        on: str = "python",
        rebuild: bool = False,
    ) -> str:
        """Build an image that adds packages to the built-in image `on`, and return its name.

        Debian's packages come first, so that those of the pip requirements file can be compiled against them.
        """
        for package in apt:
            if not _DEBIAN_PACKAGE.fullmatch(package):
                raise BuildError(f"{package!r} is not the name of a Debian package, such as git or git=1:2.47.3-0.")
        if requirements and not requirements.is_file():
            raise BuildError(f"The requirements file {requirements} does not exist.")
        self.ensure((on,))
        image, base = self._image(name), self._image(on)
        if apt:
            # An image that has only half of what was asked for must not take the name of one that is in use.
            arguments = {"PACKAGES": " ".join(apt)}
            base = self._build_recipe("apt", image, base, arguments, is_final=not requirements, nocache=rebuild)
        if requirements:
            self._build_recipe("requirements", image, base, requirements=requirements)
        return image

    def from_dockerfile(self, name: str, dockerfile: Path, *, on: str = "python", rebuild: bool = False) -> str:
        """Build a Dockerfile in its folder, and return the image's name. Its argument BASE names the image `on`."""
        if not dockerfile.is_file():
            raise BuildError(f"The Dockerfile {dockerfile} does not exist.")
        self.ensure((on,))
        folder = str(dockerfile.absolute().parent)
        self._build(self._image(name), self._image(on), path=folder, dockerfile=dockerfile.name, nocache=rebuild)
        return self._image(name)

    def _build_recipe(
        self,
        recipe: str,
        image: str,
        base: str,
        arguments: Mapping[str, str] | None = None,
        requirements: Path | None = None,
        **options: Any,
    ) -> str:
        """Build one of our Dockerfiles, and return the image's id. One with a temporary stage gets pip's settings."""
        if _TEMPORARY_LABEL.encode() not in _recipe(recipe):
            return self._build(image, base, arguments, fileobj=io.BytesIO(_recipe(recipe)), **options)
        with tempfile.TemporaryDirectory() as folder:
            context, build_id = Path(folder), os.urandom(8).hex()
            if requirements:
                shutil.copyfile(requirements, context / "requirements.txt")
            (context / "Dockerfile").write_bytes(_recipe(recipe))
            _pass_on_pip_settings(context)
            try:
                return self._build(image, base, {"BUILD_ID": build_id}, path=folder, **options)
            finally:
                self._delete_temporary_stage(build_id)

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

    def _build(
        self, tag: str, base: str, arguments: Mapping[str, str] | None = None, is_final: bool = True, **options: Any
    ) -> str:
        """Build an image, and return its id. It is given the tag only if it `is_final`."""
        self._announce(f"Building {tag}")
        printed: list[str] = []
        image_id = ""
        try:
            for event in self._client.api.build(
                tag=tag if is_final else None,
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
                image_id = event.get("aux", {}).get("ID", image_id)
                if "error" in event:
                    raise BuildError("\n".join([f"Building {tag} failed:", *printed[-8:], event["error"]]))
        except (DockerException, OSError) as error:
            raise BuildError(f"Building {tag} failed: {error}") from error
        return image_id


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
