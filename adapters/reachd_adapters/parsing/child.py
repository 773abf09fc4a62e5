"""The program that runs in a parser's process. It imports its parser, confines itself, and then parses documents."""

import importlib
import json
import logging
import os
import sys
import warnings
from collections.abc import Callable
from typing import Any

from reachd_adapters.parsing import confinement
from reachd_adapters.parsing.preloading import preload
from reachd_adapters.parsing.protocol import DONE, LENGTH, REFUSED, Unreadable, framed
from reachd_adapters.platforms import die_with


def serve(module: str, parent_pid: int, memory_bytes: int) -> None:
    die_with(parent_pid)
    sys.stdout = sys.stderr  # What a library prints must not be taken for an answer.
    logging.disable()
    warnings.simplefilter("ignore")
    try:
        parse = importlib.import_module(module).parse
    except Exception as error:
        return _send(REFUSED + repr(error).encode(errors="replace"))
    preload("encodings")  # A document may name any of them.
    confinement.limit_memory(memory_bytes)
    _send(DONE + json.dumps(confinement.confine()).encode())
    while True:
        options = json.loads(_receive())
        _send(_answer(parse, _receive(), options))


def _answer(parse: Callable[..., Any], data: bytes, options: dict[str, Any]) -> bytes:
    try:
        return DONE + json.dumps(parse(data, **options), ensure_ascii=False).encode(errors="replace")
    except Unreadable as error:
        reason = str(error)
    except MemoryError:
        reason = "it needs more memory than a parser may have; divide it"
    except ImportError as error:
        reason = f"its parser needs the module {error.name}, which is not loaded"
    except Exception as error:  # A corrupt file can make a parser raise anything.
        reason = f"it is corrupt ({type(error).__name__}: {ascii(str(error))[1:-1][:150]})"
    return REFUSED + reason.encode(errors="replace")


def _receive() -> bytes:
    header = sys.stdin.buffer.read(LENGTH.size)
    if len(header) < LENGTH.size:
        os._exit(0)
    return sys.stdin.buffer.read(*LENGTH.unpack(header))


def _send(message: bytes) -> None:
    unsent = memoryview(framed(message))
    while unsent:
        unsent = unsent[os.write(1, unsent) :]
