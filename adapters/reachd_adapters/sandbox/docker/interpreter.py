"""Finds the `python3` that an image means to run.

A runtime searches the image's PATH as the sandbox's user, and passes over a folder that this user cannot reach. With a
virtual environment under /root, it would silently start the system's Python, without the image's packages. So the
search is made here from outside, as root would make it, and the container is told the whole path.
"""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

import docker

from reachd_adapters.sandbox.engine import SandboxFailure

DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def find_python(api: docker.APIClient, image: Mapping[str, Any], config: Mapping[str, Any]) -> str:
    """Return the path of the first `python3` on the image's PATH, or raise `SandboxFailure`.

    This blocks. It looks in a container that it creates from `config`, never starts, and removes.
    """
    variables = dict(entry.partition("=")[::2] for entry in (image.get("Config") or {}).get("Env") or ())
    search_path = variables.get("PATH", DEFAULT_PATH)
    candidates = [f"{folder.rstrip('/')}/python3" for folder in search_path.split(":") if folder.startswith("/")]
    container_id = api.create_container_from_config(dict(config))["Id"]
    try:
        url = f"{api.base_url}/v{api.api_version}/containers/{container_id}/archive"
        for path in candidates:
            answer = api.head(url, params={"path": path}, timeout=api.timeout)
            if answer.ok:
                return path
            if answer.status_code != HTTPStatus.NOT_FOUND:
                message = f"Docker answered {answer.status_code} when asked for {path} in the image {config['Image']}."
                raise SandboxFailure("engine_refused", f"{message} A proxy must allow HEAD on a container's archive.")
    finally:
        api.remove_container(container_id, v=True, force=True)
    message = f"The image {config['Image']} has no python3 on its PATH, {search_path}."
    raise SandboxFailure(
        "sandbox_broken", f"{message} Every sandbox needs Python 3.9 or later, so add it to the image."
    )


def explain(runtime_message: str, python: str) -> str | None:
    """Return the remedy if a runtime's message says that the sandbox's user may not run this Python."""
    if python in runtime_message and "permission denied" in runtime_message.lower():
        return (
            f"the image's first python3 is {python}, which the sandbox's user, nobody, cannot reach. Install it, and "
            "any interpreter that it links to, in a folder that everyone may read, such as /opt."
        )
    return None
