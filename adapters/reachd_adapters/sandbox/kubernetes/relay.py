"""Connects a sandbox to an exec stream, which, unlike a container's own output, a node copies to no log.

The runner must be PID 1 of its container, and it kills every other process there after each job. So the controller
executes `CONNECT` in a second container of the pod, the relay. That passes its standard input and output to the
sandbox over an abstract Unix socket, and the sandbox puts them in place of its own before it starts the runner. The
socket takes one connection, before any job, and is then closed. No result passes through the relay.

These programs must run on any Python 3, so that the runner's loader can report one that is too old.
"""

CONTAINER = "relay"
_PYTHON = ("python3", "-I", "-S", "-c")
_GIVE_UP_S = 120  # A pod whose controller died before connecting must not run for ever.

_RECEIVE = f"""\
import _socket, os, select, struct, sys
listener = _socket.socket(_socket.AF_UNIX)
listener.bind("\\0reachd-relay")
listener.listen(1)
select.select([listener], [], [], {_GIVE_UP_S})[0] or sys.exit()
relay = _socket.socket(_socket.AF_UNIX, fileno=listener._accept()[0])
listener.close()
passed = struct.unpack("2i", relay.recvmsg(1, _socket.CMSG_LEN(8))[1][0][2])
for own, other in enumerate(passed + (relay.detach(),)):
    os.dup2(other, own)
    os.close(other)
os.execvp(sys.argv[1], sys.argv[1:])
"""
RECEIVE = (*_PYTHON, _RECEIVE)
"""The start of the sandbox's command. It takes over the streams, and then executes the words that follow it."""

_CONNECT = """\
import _socket, os, struct, time
sandbox = _socket.socket(_socket.AF_UNIX)
give_up_at = time.monotonic() + 20
while sandbox.connect_ex("\\0reachd-relay"):
    if time.monotonic() > give_up_at:
        raise SystemExit("the sandbox's container did not take the connection")
    time.sleep(0.02)
sandbox.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("2i", 0, 1))])
os.close(0)
os.close(1)
try:
    while os.write(2, sandbox.recv(4096)):
        pass
finally:
    os.kill(1, 15)
"""
CONNECT = (*_PYTHON, _CONNECT)
"""What the controller executes. The socket is the sandbox's standard error, so this ends when the sandbox does."""

_WAIT = f"""\
import _signal, os, time
def is_in_use():
    return sum(name.isdigit() for name in os.listdir("/proc")) > 1
def end(*_):
    while is_in_use():
        time.sleep(0.05)
    os._exit(0)
_signal.signal(15, end)
time.sleep({_GIVE_UP_S})
while is_in_use():
    time.sleep(10)
"""
WAIT = (*_PYTHON, _WAIT)
"""The relay container's own command. It ends after `CONNECT` does, so that the pod ends with its sandbox."""
