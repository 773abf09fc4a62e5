"""Warns of the packages in a restored snapshot that will not import, because the image has another Python."""

from pydantic import BaseModel, Field

from reachd_adapters.failures import declined
from reachd_controller.features.workspaces.workspace import Workspace
from reachd_images.runner.workspace.packages import MAX_FOLDERS, MAX_PACKAGES

_USER_FOLDER = ".local"
_DEBIAN_12_PYTHON = "3.11"


class _Folder(BaseModel):
    path: str
    python: str
    packages: list[str] = Field(max_length=MAX_PACKAGES)


class _Answer(BaseModel):
    python: str
    folders: list[_Folder] = Field(max_length=MAX_FOLDERS)


async def import_warnings(workspace: Workspace) -> list[str]:
    """Return one warning for each folder with packages that were installed for another version of Python."""
    try:
        answer = _Answer.model_validate((await workspace.request("packages_for_other_pythons")).fields)
    except ValueError:
        raise declined("workspace_error", "The workspace's runner gave a malformed list of its packages.") from None
    return [_warning(folder, answer.python) for folder in answer.folders]


def _warning(folder: _Folder, python: str) -> str:
    remedy = "Install them again" if folder.path == _USER_FOLDER else "Make that environment again"
    remedy += f", or use a profile with Python {folder.python}"
    if folder.python == _DEBIAN_12_PYTHON:
        remedy += ", whose image `reach images build --debian 12` builds"
    return (
        f"These packages in {folder.path} were installed for Python {folder.python}, and will not import under this "
        f"profile's Python {python}: {' '.join(folder.packages)}. {remedy}."
    )
