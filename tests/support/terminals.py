"""Runs a command on a pseudo-terminal of 31 rows and 101 columns."""

import fcntl
import os
import struct
import subprocess
import termios
from contextlib import contextmanager, suppress


@contextmanager
def on_a_terminal(command, env):
    """Yield the process, the terminal's other end, and a function that waits for bytes and returns the screen."""
    master, slave = os.openpty()
    fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("HHHH", 31, 101, 0, 0))
    command, screen = ["setsid", "--ctty", *command], bytearray()
    with subprocess.Popen(command, stdin=slave, stdout=slave, stderr=slave, env=env) as process:
        os.close(slave)

        def expect(text):
            with suppress(OSError):
                while text not in screen:
                    screen.extend(os.read(master, 4096))
            assert text in screen
            return bytes(screen)

        try:
            yield process, master, expect
        except BaseException:
            process.kill()
            raise
    os.close(master)
