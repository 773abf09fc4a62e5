"""These codes come from the actions on workspaces, their files, their processes and their snapshots.

A file that is over a size limit gives `too_large`.
"""

TITLE = "Workspaces"
FAILURE_CODES = {
    "no_such_workspace": (
        "You have no workspace of that id or name on this target. `reach workspace list` shows yours."
    ),
    "name_taken": ("You already have an open workspace of that name. Attach to it, or close it first."),
    "too_many_workspaces": (
        "You or the controller have as many open workspaces as the configuration allows. Close one."
    ),
    "workspace_closed": "The workspace has been closed, and its files are gone. Create another.",
    "workspace_expired": (
        "The workspace reached its `idle_s` or `lifetime_s`, and its files are gone. Create another."
    ),
    "workspace_lost": (
        "The workspace's sandbox died, its controller stopped or its profile was removed. Its files are gone."
    ),
    "workspace_full": ("The workspace's disk has no room. Delete something, or use a profile with a larger `disk_mb`."),
    "workspace_error": ("The operation failed inside the workspace for another reason, which the message gives."),
    "no_such_snapshot": "You have no snapshot of that id or name, or it has expired.",
    "snapshot_quota": "The snapshot would exceed your quota or the controller's. Delete one.",
    "snapshot_failed": "The snapshot could not be stored, or its file is missing or damaged.",
    "no_such_process": "The workspace has no such background process, or no longer remembers it.",
    "process_limit": "The workspace has no room for another job or process. End one.",
    "port_unreachable": (
        "Nothing in the workspace accepts connections on that port, or a port that should lead to it cannot be opened."
    ),
    "port_limit": "The workspace has too many previews, or there are too many connections to ports. Close one.",
    "no_such_file": "The path does not exist.",
    "file_exists": ("Something is already at the new path. Delete it, or for a file, set `overwrite`."),
    "not_a_file": "The path is a folder, pipe, socket or device, where a file is needed.",
    "not_a_folder": "The path, or a part of it, is not a folder.",
    "is_a_link": "The path leads through a link out of `/sandbox`, or through one that loops or has just changed.",
    "folder_not_empty": "The folder has something in it. Set `recursive` to delete it all.",
    "permission_denied": (
        "The mode of the file, or of a folder above it, forbids the operation. Change it with `chmod`."
    ),
    "wrong_encoding": "The file is not in the encoding that was assumed or named. Give the right `encoding`.",
    "input_closed": "The process has ended, or its input is closed. Start it with `open_stdin`.",
    "input_full": "The process has 1 MiB of input still to read. Try again when it has read some.",
    "no_match": ("The file does not have the passage to replace. The passage must match exactly, spaces included."),
    "many_matches": ("The file has the passage more than once. Give more of the text around it, or set `every`."),
    "bad_pattern": "The search text is not a valid Python regular expression.",
    "bad_archive": ("The archive is damaged, or holds something that may not be unpacked. Nothing was unpacked."),
    "masked_content": (
        "A mask applies, and a file, figure, download or snapshot holds a masked value or cannot be checked for one. "
        "The message names the mask, whose `exempt` can allow it."
    ),
    "file_changed": "A file shrank while it was being sent. Try again.",
    "stream_cut": ("A stream ended early, or its caller fell silent. An upload leaves the old file in place."),
}
