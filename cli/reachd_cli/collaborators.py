"""Implements `reach questions`, `reach answer` and `reach workers`."""

from typing import Annotated

import typer

from reachd._escaping import visible
from reachd_cli.connection import AsUser, EnvFile, TaskId, admin_session, call_admin
from reachd_cli.paging import read_pages
from reachd_cli.terminal import AsJson, caller_of, local_time, print_json, print_table


def questions(user: AsUser = None, env_file: EnvFile = None, as_json: AsJson = False) -> None:
    """Show the questions that agents have for you."""
    with admin_session(env_file, None, user) as admin:
        found = read_pages(admin, "questions.list", "questions")
    if as_json:
        print_json(found)
        return
    for each in reversed(found):
        print(
            visible(f"{each['id']}  {caller_of(each)} asks {each['target']}, until {local_time(each['expires_at'])}:")
        )
        print(*(f"  | {line}" for line in visible(each["args"]["question"], keep="\n").split("\n")), sep="\n")
        if choices := each["args"]["choices"]:
            print(visible(f"  Choices: {', '.join(map(repr, choices))}"))
    print("Answer with: reach answer ID TEXT" if found else "No question waits.")


def answer(
    task_id: TaskId,
    text: Annotated[str, typer.Argument(help="Your answer: one of the question's choices, if it has any.")],
    user: AsUser = None,
    env_file: EnvFile = None,
    as_json: AsJson = False,
) -> None:
    """Answer an agent's question."""
    done = call_admin(env_file, None, "questions.answer", user, task_id=task_id, answer=text)
    print_json(done) if as_json else print("Answered.")


def workers(env_file: EnvFile = None, as_json: AsJson = False) -> None:
    """List the workers, with how many tasks each could take now, and how many it holds."""
    found = call_admin(env_file, None, "workers.list")["workers"]
    rows = [
        (each["name"], each["principal"], each["waiting"], len(each["holding"]), ", ".join(each["actions"]))
        for each in found
    ]
    print_json(found) if as_json else print_table(
        ["worker", "principal", "free", "holds", "actions"], rows, "No workers."
    )
