"""Adds the `reach` command to the slim client package."""

from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class AddCommand(BuildHookInterface):
    """Includes `reachd_cli`, which is outside this folder in a checkout, and inside it in a source distribution."""

    def initialize(self, version, build_data):
        inside = Path(self.root, "reachd_cli")
        source = inside if inside.is_dir() else Path(self.root).parent / "cli" / "reachd_cli"
        build_data["force_include"][str(source)] = "reachd_cli"
