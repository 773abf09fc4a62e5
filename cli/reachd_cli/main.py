"""The entry point of `reach`. It lists the commands, and turns each error into a message and an exit code."""

import io
import os
import sys
from importlib.metadata import version
from typing import Annotated, Any

import typer

from reachd import ReachError
from reachd_cli import (
    approvals,
    audit,
    backups,
    calls,
    collaborators,
    console,
    demo,
    desired,
    devices,
    doctor,
    edges,
    fleets,
    halts,
    images,
    importing,
    install,
    keys,
    mcp,
    policy,
    retention,
    run,
    schedules,
    schemas,
    secrets,
    status,
    stops,
    tasks,
    tokens,
    triggers,
    workspace,
)
from reachd_cli.terminal import CommandError, print_notice, report_error
from reachd_controller.base.errors import Refusal, SetupError

COULD_NOT_RUN_EXIT_CODE = 125
_HELP_OPTIONS = ["-h", "--help"]

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": _HELP_OPTIONS},
)
for panel, commands in {
    "Start": [demo.demo, install.init, install.serve, doctor.doctor, schemas.schema],
    "Work": [run.run, calls.call, calls.actions, tasks.undo, mcp.mcp],
    "Oversee": [
        console.console,
        status.status,
        approvals.approvals,
        approvals.approve,
        approvals.reject,
        collaborators.questions,
        collaborators.answer,
        collaborators.workers,
        stops.stop,
        stops.clear,
        halts.halt,
        halts.resume,
        halts.halts,
        backups.backup,
        backups.restore,
        backups.move_store,
        backups.move_state,
        retention.purge,
    ],
}.items():
    for command in commands:
        app.command(rich_help_panel=panel)(command)  # type: ignore[type-var]
app.add_typer(images.app, name="images", rich_help_panel="Start")
app.add_typer(edges.app, name="edges", rich_help_panel="Start")
app.add_typer(importing.app, name="import", rich_help_panel="Start")
app.add_typer(secrets.app, name="secrets", rich_help_panel="Start")
app.add_typer(workspace.app, name="workspace", rich_help_panel="Work")
app.add_typer(devices.app, name="devices", rich_help_panel="Work")
app.add_typer(fleets.app, name="fleet", rich_help_panel="Work")
app.add_typer(desired.app, name="desired", rich_help_panel="Work")
app.add_typer(triggers.app, name="triggers", rich_help_panel="Work")
app.add_typer(tasks.app, name="tasks", rich_help_panel="Work")
app.add_typer(schedules.app, name="schedules", rich_help_panel="Work")
app.add_typer(tokens.app, name="tokens", rich_help_panel="Oversee")
app.add_typer(keys.app, name="keys", rich_help_panel="Oversee")
app.add_typer(policy.app, name="policy", rich_help_panel="Oversee")
app.add_typer(audit.app, name="audit", rich_help_panel="Oversee")
app.add_typer(calls.catalog, name="catalog", rich_help_panel="Oversee")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"reach {version('reachd')}")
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
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    is_run = sys.argv[1:2] == ["run"] or sys.argv[1:3] in (["workspace", "exec"], ["workspace", "shell"])
    exit_1_is_a_verdict = sys.argv[1:2] == ["policy"] or sys.argv[1:3] == ["audit", "verify"]
    try:
        _with_plain_switches(typer.main.get_command(app))(prog_name="reach")
    except (ReachError, Refusal) as error:
        report_error(error)
    except (SetupError, CommandError) as error:
        print_notice(str(error))
    except OSError as error:
        print_notice(f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}.")
    except SystemExit as exit_request:
        if not (is_run and exit_request.code == 2):  # A mistake in the command line.
            raise
    except run.ScriptExit as script:
        sys.exit(script.code)
    sys.exit(COULD_NOT_RUN_EXIT_CODE if is_run else 2 if exit_1_is_a_verdict else 1)
