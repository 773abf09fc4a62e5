"""Implements `reach images`, which builds sandbox images."""

import json
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from reachd._escaping import visible
from reachd_cli.install import editing
from reachd_cli.terminal import AsJson, CommandError, print_json
from reachd_images.names import DEBIAN_SUITES, DEFAULT_DEBIAN, bootstrapped_base

if TYPE_CHECKING:
    from reachd_images.build import Builder

app = typer.Typer(help="Build sandbox images.", no_args_is_help=True)
_PROFILE_NAME = re.compile(r"[a-z0-9]+(?:[._-][a-z0-9]+)*")
_PROGRESS_INTERVAL_S = 10
_BUILD_TIMEOUT_S = 1800


@app.command()
def build(
    names: Annotated[
        list[str] | None,
        typer.Argument(help="python, data or node; by default all three. Or a new profile's name."),
    ] = None,
    requirements: Annotated[
        Path | None, typer.Option("--requirements", "-r", help="Make a profile with the pip packages in this file.")
    ] = None,
    apt: Annotated[
        list[str] | None,
        typer.Option(help="Make a profile with these Debian packages. Repeat it, or separate them with commas."),
    ] = None,
    dockerfile: Annotated[Path | None, typer.Option(help="Make a profile from this Dockerfile.")] = None,
    on: Annotated[
        str | None, typer.Option(help="The built-in profile that the new one extends; by default python.")
    ] = None,
    config: Annotated[
        Path | None, typer.Option("--config", "-c", help="Add that profile here; by default to ./reach.yaml.")
    ] = None,
    debian: Annotated[
        int,
        typer.Option(
            min=min(DEBIAN_SUITES),
            max=max(DEBIAN_SUITES),
            help="The release of Debian. Images on 12 have Python 3.11, and the tag `debian12` in place of `latest`.",
        ),
    ] = DEFAULT_DEBIAN,
    base: Annotated[str | None, typer.Option(help="A Debian image to build on, in place of Debian's own.")] = None,
    bootstrap: Annotated[
        bool, typer.Option("--bootstrap", help="Ask no registry; start from Debian's packages.")
    ] = False,
    rebuild: Annotated[
        bool, typer.Option("--rebuild", help="Build even if up to date, to fetch Debian's updates.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Build the built-in images that are missing, or a profile from packages or a Dockerfile.

    The built-in images are built on `debian:trixie-slim`, or on --base. Where
    no registry answers, or with --bootstrap, the base is a Debian root that
    `mmdebstrap` makes from REACH_DEBIAN_MIRROR or the host's mirror. That needs
    root or user namespaces.

    With --apt, -r or both, the packages are installed on the image of --on, and
    the profile is added to the configuration. The requirements file must stand
    alone, with no local paths.

    A --dockerfile is built in its own folder, on the host's network, and without
    BuildKit's extensions. Its build argument BASE names the image of --on. The
    image needs `python3` 3.9 or later, and bash.

    For -r, and for pyarrow in `data`, PIP_INDEX_URL, PIP_EXTRA_INDEX_URL,
    PIP_TRUSTED_HOST, PIP_PROXY and PIP_CERT are passed on. They stay out of the
    image, and the build's layers that held them are deleted when it ends.
    """
    from reachd_images.build import BUILT_IN

    wanted = tuple(names or ())
    packages = [package for given in apt or () for package in given.replace(",", " ").split()]
    is_own = bool(requirements or packages or dockerfile)
    if dockerfile and (requirements or packages):
        raise CommandError("Give --dockerfile without -r and --apt, and install the packages in the Dockerfile.")
    if on and not (is_own and on in BUILT_IN):
        raise CommandError(f"--on is one of {', '.join(BUILT_IN)}, and goes with -r, --apt or --dockerfile.")
    if is_own:
        if len(wanted) != 1 or wanted[0] in BUILT_IN or not _PROFILE_NAME.fullmatch(wanted[0]):
            raise CommandError("Give the new profile one lower-case name of its own: reach images build mine ...")
    elif unknown := set(wanted) - set(BUILT_IN):
        raise CommandError(
            f"{min(unknown)} is not one of {', '.join(BUILT_IN)}. For a new profile, add -r, --apt or --dockerfile."
        )

    with image_builder(bootstrapped_base(debian) if bootstrap else base, debian) as builder:
        if is_own:
            name, on = wanted[0], on or "python"
            if dockerfile:
                built = [builder.from_dockerfile(name, dockerfile, on=on, rebuild=rebuild)]
            else:
                built = [builder.from_packages(name, apt=packages, requirements=requirements, on=on, rebuild=rebuild)]
            summary = _add_profile(config, name, built[0], on)
        else:
            built = builder.ensure(wanted or BUILT_IN, rebuild=rebuild or bool(base))
            summary = f"Built {', '.join(built)}." if built else "The images are up to date."
    print_json({"built": built}) if as_json else print(summary)


@contextmanager
def image_builder(base: str | None = None, debian: int = DEFAULT_DEBIAN) -> Iterator["Builder"]:
    """Yield an image builder that shows its progress on standard error. A failed build becomes a `CommandError`."""
    from docker.errors import DockerException
    from rich.console import Console
    from rich.text import Text

    from reachd_adapters import Failure
    from reachd_adapters.sandbox.docker.endpoint import connect
    from reachd_images.build import Builder, BuildError

    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    printed_at = time.monotonic()

    def log(line: str) -> None:
        nonlocal printed_at
        status.update(Text(visible(line)[:100], style="dim"))
        if not console.is_terminal and time.monotonic() - printed_at > _PROGRESS_INTERVAL_S:
            printed_at = time.monotonic()
            console.print(f"  {visible(line)[:100]}")

    try:
        with console.status("") as status:
            yield Builder(connect(_BUILD_TIMEOUT_S), console.print, log, base=base, debian=debian)
    except (Failure, BuildError, DockerException) as error:
        raise CommandError(str(error)) from None


def _add_profile(config: Path | None, name: str, image: str, on: str) -> str:
    from reachd_adapters.sandbox.profile import Profiles
    from reachd_controller.core.loading import load_config

    extended = Profiles.model_validate({}).root[on]
    inherited = extended.model_dump(include={"languages", "memory_mb", "preload"}, exclude_defaults=True)
    path = config or Path("reach.yaml")
    if not config and not path.exists():
        entry = ", ".join(f"{key}: {json.dumps(value)}" for key, value in {"image": image, **inherited}.items())
        return f"Built {image}. To use it, add this under `profiles` in reach.yaml:\n  {name}: {{{entry}}}"
    load_config(path)
    with editing(path) as document:
        profiles = document.setdefault("profiles", {})
        profiles[name] = profiles.get(name) or inherited
        profiles[name]["image"] = image
    return f"Built {image}, and added the profile {name} to {path}. Try: reach run -p {name} -c 'print(1)'"
