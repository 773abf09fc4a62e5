"""The entry point of `reach`. It lists the commands, and turns each error into a message and an exit code."""

import os
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer

from reachd import ReachError
from reachd._version import installed_version
from reachd_cli import (
    approvals,
    audit,
    calls,
    collaborators,
    console,
    controller_package,
    desired,
    devices,
    edges,
    fleets,
    halts,
    mcp,
    operating_system,
    retention,
    run,
    schedules,
    secrets,
    status,
    stops,
    tasks,
    tokens,
    triggers,
    workspace,
)
from reachd_cli.terminal import CommandError, print_notice, report_error

COULD_NOT_RUN_EXIT_CODE = 125
_HELP_OPTIONS = ["-h", "--help"]
Command = Callable[..., None] | typer.Typer

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": _HELP_OPTIONS},
)


def _add(name: str, command: Command, panel: str) -> None:
    if isinstance(command, typer.Typer):
        app.add_typer(command, name=name, rich_help_panel=panel)
    else:
        app.command(name, rich_help_panel=panel)(command)


def _add_controller_command(name: str, panel: str) -> None:
    """Add a command of the controller's package or, if it cannot run here, one that says so whatever it is given."""
    if sys.platform != "win32" and controller_package.IS_INSTALLED:
        from reachd_cli.controller_commands import COMMANDS

        _add(name, COMMANDS[name], panel)
    else:
        error = controller_package.unavailable(f"`reach {name}`")
        takes_anything = {"allow_extra_args": True, "ignore_unknown_options": True}

        @app.command(name, help=str(error), rich_help_panel=panel, context_settings=takes_anything)
        def refuse() -> None:
            raise error


_PANELS: dict[str, dict[str, Command | None]] = {  # None stands for a command of the controller's package.
    "Start": {
        "demo": None,
        "init": None,
        "serve": None,
        "doctor": None,
        "schema": None,
        "images": None,
        "edges": edges.app,
        "import": None,
        "secrets": secrets.app,
    },
    "Work": {
        "run": run.run,
        "call": calls.call,
        "actions": calls.actions,
        "undo": tasks.undo,
        "mcp": mcp.mcp,
        "workspace": workspace.app,
        "devices": devices.app,
        "fleet": fleets.app,
        "desired": desired.app,
        "triggers": triggers.app,
        "tasks": tasks.app,
        "schedules": schedules.app,
    },
    "Oversee": {
        "console": console.console,
        "status": status.status,
        "approvals": approvals.approvals,
        "approve": approvals.approve,
        "reject": approvals.reject,
        "questions": collaborators.questions,
        "answer": collaborators.answer,
        "workers": collaborators.workers,
        "stop": stops.stop,
        "clear": stops.clear,
        "halt": halts.halt,
        "resume": halts.resume,
        "halts": halts.halts,
        "backup": None,
        "restore": None,
        "move-store": None,
        "move-state": None,
        "keys": None,
        "purge": retention.purge,
        "tokens": tokens.app,
        "policy": None,
        "audit": audit.app,
        "catalog": calls.catalog,
    },
}
for panel, commands in _PANELS.items():
    for name, command in commands.items():
        if command:
            _add(name, command, panel)
        else:
            _add_controller_command(name, panel)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"reach {installed_version()}")
        raise typer.Exit


@app.callback()
def reach(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """The gate between AI agents and the real world.

    Commands find the controller by REACH_ADDRESS and REACH_TOKEN, or by
    --env-file. For TLS they read REACH_CA, REACH_CERTIFICATE, REACH_KEY and
    REACH_TLS.

    An error is a sentence on standard error, with exit code 1 unless the command
    says otherwise. With --json, an error that has a code is also printed as
    `{"error": {"code": ..., "message": ..., "task_id": ...}}`.

    A command prints a whole list unless it has a --limit. If there is more, it
    says so on standard error, so that JSON and CSV output stay valid.
    """


def _with_plain_switches(command: Any) -> Any:
    """Make the help show no value after a switch. Typer shows `<bool>`, although a switch takes none."""
    context = command.context_class(command, help_option_names=_HELP_OPTIONS)
    for parameter in command.get_params(context):
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    for subcommand in getattr(command, "commands", {}).values():
        _with_plain_switches(subcommand)
    return command


def main() -> None:
    """Run the command line.

    An error exits 1, with two exceptions. It exits 125 from commands that pass on a script's own exit code, and 2 from
    commands for which 1 is a verdict.
    """
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    is_run = sys.argv[1:2] == ["run"] or sys.argv[1:3] in (["workspace", "exec"], ["workspace", "shell"])
    exit_1_is_a_verdict = sys.argv[1:2] == ["policy"] or sys.argv[1:3] == ["audit", "verify"]
    try:
        with operating_system.standard_streams(), controller_package.translating_errors():
            # On Windows, Typer would expand `*`, `~` and variables in every argument, even in a pattern or a script.
            _with_plain_switches(typer.main.get_command(app))(prog_name="reach", windows_expand_args=False)
    except ReachError as error:
        report_error(error)
    except CommandError as error:
        print_notice(str(error))
    except OSError as error:
        print_notice(f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}.")
    except SystemExit as exit_request:
        if not (is_run and exit_request.code == 2):  # A mistake in the command line.
            raise
    except run.ScriptExit as script:
        sys.exit(script.code)
    sys.exit(COULD_NOT_RUN_EXIT_CODE if is_run else 2 if exit_1_is_a_verdict else 1)
