"""Describes the result and the special cases of each workspace action, in Markdown, for the reference."""

RETURNS = {
    "workspace.create": (
        "The workspace: `id`, `name`, `profile`, `state`, `reason`, `created_at`, `expires_at`, `idle_s` and "
        "`network`. Its `state` is `open`, and later `closed`, `expired` or `lost`, with the cause in `reason`. "
        "If a snapshot has packages for another version of Python than the profile's, `warnings` names them."
    ),
    "workspace.extend": "The workspace, as `workspace.create` returns it.",
    "workspace.close": "The workspace, as `workspace.create` returns it.",
    "workspace.snapshot": (
        "The snapshot's `id`, `name`, `profile`, `size_bytes`, `created_at` and `expires_at`, with `skipped` "
        "and `skipped_truncated` as in `files.list`."
    ),
    "workspace.run": "The same fields as `workspace.exec`.",
    "workspace.exec": (
        "The same fields as `sandbox.run`, with no `files`. With `stream`, `input` and `output` give the "
        "`size_bytes` and `sha256` of what was streamed. If the command left processes running, `background` is "
        "their process id, or else `background_ended` says that they were ended."
    ),
    "workspace.terminal": "The same fields as `workspace.exec` with `stream: both`.",
    "workspace.forward": (
        "Once it has ended: the number of `connections`, the `sent_bytes` and `received_bytes` of the workspace, and "
        "`ended`, which is `closed` or `expired` if the task succeeded."
    ),
    "workspace.preview": "The preview's `id`, `port`, `origin` and `expires_at`.",
    "workspace.close_preview": "`closed`, the ids of the previews that were open and have been ended.",
    "workspace.eval": (
        "What the cell produced.\n\n"
        "- `value` is the `repr` of the last expression, up to 10,000 characters.\n"
        "- `stdout` and `stderr` include the output of child processes. `truncated`, `ended` and `wall_ms` are "
        "as in `sandbox.run`.\n"
        "- `error` has the `type`, `message`, `line` and `traceback` of an exception. An exception loses no "
        "variable.\n"
        "- `figures` are matplotlib's figures, Pillow's images and any other PNG that is shown. "
        "Under a mask with `detect`, they are left out and the task "
        "fails with `masked_content`.\n"
        "- `tables` are the data frames and series that end the cell or are given to `display`. Each is cut to "
        "50 rows by 50 columns, and gives its true size.\n"
        "- `displays` has the other forms of each object that is shown, by media type, from its `_repr_*_` methods. "
        "JSON is given as text, and a binary form as `base64`. A Plotly figure is `application/vnd.plotly.v1+json`. "
        "Under a mask, only `text/plain` is kept. **HTML and SVG come from the cell's code, so do not trust them.**\n"
        "- `displays_truncated` says that something was left out: there were over 20 figures, tables or displays, "
        "or over 8 MiB of them, or a mask applies.\n"
        "- `state_kept` says whether the next cell will find this one's variables, and `new_interpreter` says "
        "that this cell found none from before."
    ),
    "processes.start": (
        "The process's status: `id`, `command`, `running`, `wall_ms`, and once it has ended, `exit_code` and `ended`."
    ),
    "processes.list": (
        "`processes`, with the status of each, and `dropped`, which says that earlier ones have been forgotten."
    ),
    "processes.logs": (
        "The process's status, with `stdout`, `stderr`, `stdout_size_bytes` and `stderr_size_bytes`. "
        "`truncated` says that some of the requested output is no longer kept."
    ),
    "processes.input": "The process's status, as `processes.start` returns it.",
    "processes.wait": "The process's status, as `processes.start` returns it.",
    "processes.kill": "The process's status, as `processes.start` returns it.",
    "files.read": "`content`, the `offset` at which it starts, and the whole file's `size_bytes`.",
    "files.write": "The file's `size_bytes`.",
    "files.append": "The file's new `size_bytes`.",
    "files.replace": "`replaced`, the number of replacements, and the file's new `size_bytes`.",
    "files.list": (
        "`entries`, each as `files.stat` describes it. `truncated` says that there are more than `limit`. "
        "`skipped` gives the `path` and the reason, `why`, for up to 100 paths that were left out, and "
        "`skipped_truncated` says that there were more."
    ),
    "files.stat": (
        "`path`, `kind` (`file`, `folder`, `link` or `special`), `size_bytes`, `modified_at`, `executable`, "
        "`mode` (three octal digits), and for a link, `link_target`."
    ),
    "files.glob": "The same fields as `files.list`.",
    "files.search": (
        "`matches`, each with its `path`, `line` and `text`. `truncated`, `skipped` and `skipped_truncated` are "
        "as in `files.list`."
    ),
    "files.mkdir": "An empty object.",
    "files.move": "An empty object.",
    "files.copy": "`skipped` and `skipped_truncated`, as in `files.list`.",
    "files.delete": "An empty object.",
    "files.upload": ("The number of `files`, and `input`, with the stream's `size_bytes` and `sha256`."),
    "files.download": (
        "`kind`, the number of `files`, and `output`, with the stream's `size_bytes` and `sha256`. A file also "
        "has `executable` and `mode`. `skipped` and `skipped_truncated` are as in `files.list`."
    ),
}

DETAILS = {
    "workspace.create": (
        "A workspace belongs to its caller. Nobody else can use it, or learn that it exists. Every other "
        "workspace action takes its id or name as `workspace`. Its target is the workspace's profile, and may be "
        "left out.\n\n"
        "A workspace is closed after `idle_s` (30 minutes) with no operation and no background process, or "
        "after `lifetime_s` (4 hours). **Its files are in memory**, up to the profile's `disk_mb`, and end with "
        "it, also when its controller stops. It is never replaced by an empty one: later operations fail with "
        "`workspace_closed`, `workspace_expired` or `workspace_lost`, and say why. Purging a user deletes that "
        "user's workspaces and snapshots."
    ),
    "workspace.extend": (
        "The new lifetime counts from now, but ends no later than the profile's `max_lifetime_s` after creation."
    ),
    "workspace.close": ("Closing a workspace that has already ended succeeds, and its `reason` says why it ended."),
    "workspace.snapshot": (
        "A snapshot holds the files of `/sandbox`, including links and what pip installed, but no process or "
        "variable. Modes are kept, except that a folder is always open to its owner. A file that a job is "
        "writing is saved as it is at that moment.\n\n"
        "A snapshot is kept in the controller's storage, outlives the controller, and is in each backup. The "
        "`workspaces` section of the configuration sets the quotas. A mask with `detect` refuses snapshots."
    ),
    "workspace.run": (
        "The script is a job like those of `workspace.exec`, and its `code` may be 1 MiB.\n\n"
        "A Python script starts as a fork with the profile's `preload` modules, as in `sandbox.run`, while they are "
        "valid. It gets a new interpreter, and takes longer, in each of these cases:\n\n"
        "- It has an `env` or a `cwd`, or pip has installed something in the workspace.\n"
        "- The working folder has a module that the script imports, or that a preloaded one has looked for.\n"
        "- The working folder has a `matplotlibrc` or `.env`, or the home folder has a hidden file outside `.cache`.\n"
        "- Its text mentions something that changes what an import finds, such as `os.environ`, `sys.path` or `pip`, "
        "or uses a preloaded submodule that it does not import."
    ),
    "workspace.exec": (
        "Each command is a job. A timeout, a limit, a signal or a cancellation ends all that the job has started. "
        "What it leaves running when it exits, as with `nohup server &`, becomes one background process, "
        "which gets the output from then on. That needs policy to grant the same command as a `processes.start`, "
        "with no approval or rate limit, and a `stream` other than `both`. Otherwise those processes are ended.\n\n"
        "- Python writes no `__pycache__` for what it imports, so an edit always takes effect.\n"
        "- A workspace runs 64 jobs at once, of which 32 may be in the background. They share the profile's "
        "limits on memory and processes. A command holds one of its caller's running slots.\n"
        "- When memory runs out, the kernel kills the largest process, and prefers a foreground command to the "
        "interpreter or a background process. The files and the other jobs stay.\n"
        "- A halt that covers `processes.start` ends every job.\n"
        "- Streamed output has no size limit. The audit log has each stream's size and SHA-256, but not its "
        "bytes.\n"
        "- A stream is cut when its token, a halt or a new policy would refuse it. Where a mask applies, "
        "`stream: both` is refused."
    ),
    "workspace.terminal": (
        "The terminal's size is `rows` by `columns`, and it runs `argv`. A caller may have 8 terminals. Where a "
        "mask applies, terminals are refused. **What is typed at a terminal is not recorded**: the audit log "
        "has only the size and SHA-256 of each stream."
    ),
    "workspace.forward": (
        "The task runs for as long as the port is forwarded. Its caller carries each connection by `WriteInput` and "
        "`ReadOutput`, as `reach workspace forward` and the SDK do.\n\n"
        "- It ends with its connections after `lifetime_s` (4 hours), when the workspace ends, and within a second of "
        "a halt, a policy, a mask or a revoked token that would refuse it. Where a mask applies, it is refused.\n"
        "- A connection is cut before it passes on the cookie of a console or of a preview, which a browser sends to "
        "every port of a host. The bytes are not otherwise checked, and TLS is not looked into.\n"
        "- A caller may have 16 forwards. Forwards and previews together may have 128 connections open to one "
        "workspace, 512 for one principal and 1,024 on a controller. Each buffers 256 KiB in each direction."
    ),
    "workspace.preview": (
        "The caller makes a random secret and sends only its digest, so no task or record holds the secret. The link "
        "for a browser is `ORIGIN/.reach/enter#SECRET`, which sets a cookie. A program sends the secret in the header "
        "`X-Reach-Preview`. `previews` in the configuration says where origins are.\n\n"
        "- **The page runs in the browser, with the browser's network.** It can send what the workspace holds to any "
        "site, even if the workspace has no `network`.\n"
        "- It lasts for `lifetime_s` (1 hour), and otherwise ends, is refused and is limited as `workspace.forward` "
        "is. The task's timeline then records why it ended, and the number of connections and bytes. A workspace may "
        "have 16 previews.\n"
        "- HTTP/1.1 and WebSockets are carried. The server sees `localhost:PORT` in `Host`, `Origin` and `Referer`, "
        "and its redirects to that are rewritten. It never sees the secret, a console's cookie or a bearer token of "
        "the controller's. Its cookies lose their `Domain`, and its responses are revalidated at each use.\n"
        "- Requests that another origin's page causes are refused, including links and frames. So are service "
        "workers.\n"
        "- A head is at most 64 KiB, and a request's must arrive within 30 s. Beyond 256 idle connections, the oldest "
        "is closed."
    ),
    "workspace.eval": (
        "Each `context` is one process, which runs its cells one at a time. A workspace may have 8, and they share "
        "its files and limits. `await` works at the top level, `_` is the last value, and `display` shows an object."
        "\n\n"
        "`restart` kills the context's interpreter, with any cell that is running and all that it has started. Then "
        "`code` runs in a new one. If `code` is empty, none is started.\n\n"
        "Where IPython is installed, as in `data`, cells may have `!` and `%` lines, `%%` magics and `name?`. "
        "Elsewhere they are a `SyntaxError` that says so. There is no `In` or `Out` history, and no widget.\n\n"
        "A timeout acts as a Ctrl-C, for child processes too. Code that ignores it for 2 s is killed, and the "
        "variables are lost."
    ),
    "processes.start": (
        "Budgets are charged for background CPU time each second. A budget that is used up refuses new work, "
        "but kills nothing."
    ),
    "processes.input": "The process must have been started with `open_stdin`. Up to 1 MiB may wait for it to read.",
    "processes.list": "A workspace remembers the last 32 processes that have ended.",
    "processes.logs": (
        "The last 128 KiB of each stream are kept. Where a mask applies, the logs come in whole lines, and "
        "a line whose start is missing is left out."
    ),
    "processes.kill": ("`KILL` ends the process and all that it has started. Any other `signal` only asks it to end."),
    "files.read": (
        "Give `offset` and `length` for a range of bytes, or `line` and `lines` for a range of lines. One read "
        "returns up to 8 MiB. The SDK reads a larger whole file as a download.\n\n"
        "These rules hold for all the `files.*` actions:\n\n"
        "- A path, or a command's `cwd`, is relative to the workspace's root, `/sandbox`, or is an absolute path "
        "under it. Policy sees it as a path from that root, with each `..` taken as `cd` takes it. It may be 4,096 "
        "bytes long and 64 folders deep. Names that begin with `.reach-` are reserved.\n"
        "- A link is followed if it leads to a path under the root, and **policy must allow both paths**. The result "
        "then has `resolved_path`, which is opened with no link followed, whatever jobs do meanwhile. `stat`, `move` "
        "and `delete` act on a link itself, and an operation on a folder enters no link within it.\n"
        "- A write, copy or upload that fails leaves what was there. None overwrites a read-only file.\n"
        "- A mask never alters a file. Under one with `detect`, a read fails with `masked_content` unless it gives "
        "UTF-8 text in which nothing is found, and so does every download. A search's matches are masked.\n"
        "- In a rule's `paths`, `reports/**` matches a folder and everything in it, and `reports` matches only "
        "the folder itself. A rule applies only to the actions that it names, so name all of them in a `deny`.\n"
        "- An operation on a folder is checked for each path under it. Lists, searches and downloads leave out "
        "what policy would refuse, and a move, copy, upload or delete is refused whole.\n"
        "- **Whoever may run code in a workspace, or take a snapshot of it, can reach all its files.** `paths` "
        "restricts only a caller who may do neither."
    ),
    "files.write": "One write takes up to 8 MiB. The SDK sends a larger file as an upload.",
    "files.append": ("The file, and any folders above it, are made if they are missing. One call takes up to 8 MiB."),
    "files.replace": (
        "`old` is the passage, and `new` takes its place. An LF in `old` also matches a CRLF. The file may be "
        "up to 16 MiB. Without `encoding`, it must be UTF-8, or begin with a byte order mark."
    ),
    "files.glob": "`pattern` is matched against the paths under `path`.",
    "files.search": (
        "A search may take 30 s. Files are read in `encoding`, or else as UTF-8 or as their byte order mark says. A "
        "file that is binary or in another encoding is named in `skipped` if it could have a match."
    ),
    "files.upload": (
        "`size_bytes` is the exact size of the stream. A transfer may take an hour, hold 200,000 files or as "
        "many as the disk holds, and have 60 s of silence from its caller.\n\n"
        "An uploaded folder, or an unpacked archive, keeps its modes, times and links, and is merged with what is "
        "there. It is refused whole if anything in it has a path that leads outside it, is a pipe or device, has a "
        "name that is not UTF-8 or in `encoding`, or does not fit. The SDK leaves a folder's pipes and sockets out, "
        "and says so."
    ),
    "files.download": (
        "The limits are those of `files.upload`. A download leaves out pipes, devices, names that are not UTF-8 "
        "and, without `links`, links, and says so. A pattern in `exclude` matches a name at any depth or, if it has a "
        "slash before its end, a path from the folder. The SDK writes nothing outside the folder that you name."
    ),
}
