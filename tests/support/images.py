"""Builds the images on Debian 12, which only a few tests need."""

import docker

from reachd_images.build import Builder
from reachd_images.names import bootstrapped_base, image_name, registry_base


def python_on_debian_12():
    """Build the Python image on Debian 12 if it is missing, and return its name."""
    Builder(docker.from_env(timeout=900), print, print, debian=12).ensure(("python",))
    return image_name("python", debian=12)


def debian_12():
    """Return the name of a bare Debian 12 image, which building the Python image has pulled or bootstrapped."""
    python_on_debian_12()
    return next(name for name in (registry_base(12), bootstrapped_base(12)) if docker.from_env().images.list(name))
