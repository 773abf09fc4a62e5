"""Starts `reach` from the slim client package, where its libraries are optional, and as `python -m reachd_cli`."""

import sys
from importlib.util import find_spec

_LIBRARIES = ("dotenv", "mcp", "nacl", "rich", "typer")


def main() -> None:
    """Run the command line, or say which extra it needs."""
    if not all(map(find_spec, _LIBRARIES)):
        sys.exit('reach: This command needs the extra `cli` of `reachd-client`, as in: pip install "./client[cli]"')
    from reachd_cli.main import main as run

    run()


if __name__ == "__main__":
    main()
