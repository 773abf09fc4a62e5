"""Implements `reach backup`, `reach restore`, `reach move-store` and `reach move-state`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from reachd._escaping import visible
from reachd_cli.install import editing, warn_of_password
from reachd_cli.terminal import AsJson, CommandError, print_json, print_notice

Config = Annotated[Path, typer.Option("--config", "-c", help="The configuration file.")]


def backup(
    destination: Annotated[Path, typer.Argument(metavar="FILE", help="The file to write. It must not exist.")],
    config: Config = Path("reach.yaml"),
    as_json: AsJson = False,
) -> None:
    """Copy the store, blobs, notes and snapshots to a new file. It is safe while controllers serve.

    The backup is one SQLite file, whichever the store is. It has the store as it was at one moment, with its audit
    chain verified, and the blobs and snapshots that the store listed then, wherever they are kept. Notes are read just
    afterwards. It also has the files that plug-in adapters keep. It has no configuration, and only the fingerprints of
    keys. The command prints what the file holds and which keys to keep, and names anything in the `state` folder that
    it leaves out and cannot account for.

    If a blob is missing or damaged, it still writes the file, names the blob by the first audit record that refers to
    it, and exits 1. It does the same for a record at which the audit chain is broken.

    FILE appears only when it is whole, so a backup that is killed or cannot finish leaves no file. On a file system
    without unnamed files, such as NFS, a killed one may leave `.reach-*.partial`, which the next backup to that folder
    removes.
    """
    from reachd_controller.app.backups.creating import back_up

    made = back_up(config, destination)
    if as_json:
        print_json(made)
    elif made["chain"]["ok"]:
        print(f"Wrote {destination}: {made['chain']['records']} records, chain intact.")
        _print_files(made["files"])
        _print_keys_to_keep(made["keys"])
    for sentence in made["left_out"]:
        print_notice(f"Not in the backup: {sentence}")
    for key in made["keys"]:
        if key["status"] != "present":
            print_notice(f"{key['path']} is missing or damaged, and the store needs it. It {key['purpose']}.")
    if not made["chain"]["ok"]:
        raise CommandError(f"Wrote {destination}, but its audit chain is broken. {made['chain']['problem']}")


def restore(
    source: Annotated[Path, typer.Argument(metavar="FILE", help="The backup, or - to read it from stdin.")],
    replace: Annotated[
        bool, typer.Option("--replace", help="Discard what the store, notes and snapshots now hold.")
    ] = False,
    config: Config = Path("reach.yaml"),
    as_json: AsJson = False,
) -> None:
    """Restore a backup while no controller runs. Exits 1 if a key or a file that it needs is missing.

    It restores to the SQLite file or PostgreSQL database that `store` names, and leaves FILE as it is. It refuses while
    a controller runs, and no controller with the same `state` folder starts during a restore. That folder needs room
    for twice the backup's size meanwhile, and the store's disk for one more copy.

    Without `--replace`, it refuses a store that holds anything, or a damaged SQLite file, and changes nothing. It keeps
    notes that differ from the backup's, and names their files. It also keeps the notes of callers that have none in the
    backup. With `--replace`, it discards the store, takes the backup's notes, and deletes the others.

    If a key is missing or is not the one that the backup was made with, or if notes or snapshots are missing, it
    restores all that it can, names each missing item, and exits 1. Put them in place before you start a controller;
    there is no need to restore again. If any is still missing at the first start, the log names it and the halt's
    reason says so.

    The backup's audit chain and checksums are verified before anything is changed. The store is then replaced in one
    step, and holds the backup's files until they have been written out. So a restore that is killed has either changed
    nothing, or is completed by the controller when it starts.

    A backup of version 0.1.0 holds only the store, and cannot tell whether `controller.key` is the right one. The
    restore says so, leaves the `state` folder as it is, and names the snapshots and notebooks whose files are not
    there. Copy `snapshots/` and `notes/` from the old installation.

    On SQLite you can instead remove the store with its `-wal` and `-shm` files, and put a copy of the backup in its
    place. The controller then writes out the notes and snapshots when it starts, and keeps the notes that are there
    already.
    """
    from reachd_controller.app.backups import restoring

    restored = restoring.restore(config, source, replacing=replace)
    if as_json:
        print_json(restored)
    else:
        print(f"Restored {restored['chain']['records']} records to {restored['store']}, chain intact.")
        _print_files(restored["files"] or {})
        print("The controller will start halted. Check its tokens, schedules and triggers, then run `reach resume`.")
    _report_restore_gaps(restored)
    if restored["missing"]:
        raise CommandError("The backup has been restored, but the installation lacks what is named above.")


def move_store(
    url: Annotated[str, typer.Argument(help="An empty database, as postgresql://USER@HOST:PORT/DATABASE.")],
    backup: Annotated[Path | None, typer.Option("--from", help="Restore this backup there instead.")] = None,
    config: Config = Path("reach.yaml"),
    as_json: AsJson = False,
) -> None:
    """Move the store of a stopped controller to PostgreSQL, and name the new one in its configuration.

    It copies every row in one transaction, and verifies the audit chain in the copy. If the configuration is read-only,
    it tells you what to write there and exits 1. Tokens, waiting tasks and edges go on as they were. Notes, snapshots
    and keys stay in the `state` folder.

    The old file stays as a backup would be, halted, so that nothing runs twice. A later purge does not erase anything
    from that file, so delete it.

    With `--from`, it restores a backup into the database, with its notes and snapshots, and warns of what is missing.
    The file must be a backup, or the file that a move left behind. A copy of a store is refused even if it was halted,
    because its open tasks could run twice.
    """
    from reachd_controller.app.backups import moving, restoring
    from reachd_controller.core.loading import load_config

    before = load_config(config)
    moved = restoring.restore(config, backup, url=url) if backup else moving.move(config, url)
    if backup:
        _report_restore_gaps(moved)
    changes = {"store": url} if before.state_folder == "state" else {"store": url, "state": before.state_folder}
    try:
        if before.store != url:
            with editing(config) as document:
                document.update(changes)
    except OSError as error:
        raise CommandError(
            f"The store has been moved, but {config} cannot be rewritten ({error.strerror}). "
            f"There, set `store` to that URL, and `state` to {before.state_folder}."
        ) from None
    warn_of_password(url, config)
    if as_json:
        print_json(moved)
    else:
        print(f"Moved {moved['rows']:,} rows to {moved['store']}, chain intact. {config} now names it.")


def move_state(config: Config = Path("reach.yaml"), as_json: AsJson = False) -> None:
    """Move all that must last out of the `state` folder, so that controllers need not share one.

    Stop every controller, set `keys` and `storage.s3`, and run this where the folder is. The store must be PostgreSQL.
    It copies the keys to the `keys` folder, and moves blobs and snapshots to the bucket, and notes and unrecorded stops
    to the store. Nothing is halted, and tokens, waiting tasks and edges go on as they were.

    The store changes in one commit, and no file is deleted before that, so you can repeat a move that has failed. If a
    blob or a snapshot is in neither place, it moves the rest, names what is missing, and exits 1.
    """
    from reachd_controller.app.backups import moving_state
    from reachd_controller.app.backups.unpacking import some_of

    moved = moving_state.move(config)
    if as_json:
        print_json(moved)
    else:
        print(f"Moved {moved['objects']:,} blobs and snapshots to {moved['storage']}.")
        print(f"Moved {moved['note_files']:,} files of notes to {moved['store']}.")
        print(f"Give every controller a copy of {moved['keys']}.")
    if moved["missing"]:
        raise CommandError(f"These were neither in the folder nor in the bucket: {some_of(moved['missing'])}.")


def _print_files(counts: Mapping[str, int]) -> None:
    for area, count in counts.items():
        print(f"  {visible(area)}: {count:,} {'file' if count == 1 else 'files'}")


def _print_keys_to_keep(keys: list[Mapping[str, str]]) -> None:
    if present := [key for key in keys if key["status"] == "present"]:
        print("It holds no key and no configuration. Keep a copy of these keys, apart from the backup:")
        for key in present:
            print(f"  {key['path']}, which {key['purpose']}")
    else:
        print("It holds no key and no configuration. There is no key to keep yet.")


def _report_restore_gaps(restored: Mapping[str, Any]) -> None:
    from reachd_controller.app.backups.unpacking import some_of

    if restored["files"] is None:
        print_notice(
            "This backup holds only the store, with no notes, snapshots or other files, as those of version 0.1.0 do. "
            "The files in the `state` folder were left as they are."
        )
    if restored["kept"]:
        print_notice(
            f"These files differ from the backup's, and were kept: {some_of(restored['kept'])}. "
            "`reach restore --replace` takes the backup's instead."
        )
    for key in restored["keys"]:
        if key["status"] == "unverified":
            print_notice(f"The backup cannot tell whether {key['path']} is the key that it was made with.")
    for sentence in restored["missing"]:
        print_notice(sentence)
