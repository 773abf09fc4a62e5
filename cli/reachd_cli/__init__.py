"""The `reach` command. Its commands and flags are public; this package is internal.

Start at `main.py`, which lists every command and turns errors into exit codes. Most other modules implement one command
or group. They share `connection.py`, which reaches the controller, and `terminal.py`, which prints. A command imports
the controller's heavy modules inside its function, so that the other commands start quickly.

The slim client package holds this one too. So only the commands in `controller_commands.py` may import the controller,
the adapters or the edge. The others are client commands, which also run on Windows: they go through
`controller_package.py` and `operating_system.py`.
"""

import signal
import sys

# SIGHUP asks a controller to reload, but ends a process that has no handler yet, and the imports take a second.
# So it is blocked here, in the first code that runs. It stays pending until the server unblocks it.
if sys.platform != "win32" and (sys.argv[1:2] == ["serve"] or (sys.argv[1:2] == ["demo"] and "--serve" in sys.argv)):
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
