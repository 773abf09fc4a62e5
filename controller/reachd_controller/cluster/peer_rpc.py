"""Carries calls between controllers, as a method's name with its arguments in JSON, over gRPC.

Both ends present the one certificate that is among their keys, and trust no other.
"""

import asyncio
import inspect
import json
import socket
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager
from functools import cache
from typing import Any, get_args, get_type_hints

import grpc
import structlog
from pydantic import ConfigDict, TypeAdapter

from reachd_controller.base.errors import OwnerUnreachable, Refusal, SetupError, StoreUnavailable
from reachd_controller.base.grpc_backlog import GRPC_BACKLOG
from reachd_controller.cluster import certificate
from reachd_controller.config.config import ClusterSettings
from reachd_controller.store.owners import Member

_SERVICE = "reachd.cluster.v1"
_VALUE, _REFUSAL = b"v", b"r"
_SIZE_OPTIONS = [("grpc.max_receive_message_length", -1)]
_SERVER_OPTIONS = [*_SIZE_OPTIONS, *GRPC_BACKLOG, ("grpc.so_reuseport", 0), ("grpc.keepalive_time_ms", 30_000)]
_CLIENT_OPTIONS = [
    *_SIZE_OPTIONS,
    ("grpc.ssl_target_name_override", certificate.NAME),
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
]
_JSON = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
_SHUTDOWN_GRACE_S = 1.0
_log = structlog.get_logger()


class PeerRpc:
    """The server and the client for calls between controllers.

    Only `methods` can be called, by their fixed names. Before one is served, `require_holding` checks that this
    controller still holds the call's assignment.
    """

    def __init__(
        self, pem: bytes, methods: Mapping[str, Callable[..., Any]], require_holding: Callable[[str], Awaitable[None]]
    ) -> None:
        self._pem = pem
        self._methods = methods
        self._names = {method: name for name, method in methods.items()}
        self._require_holding = require_holding
        self._channels: dict[Member, grpc.aio.Channel] = {}
        self._closings: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def serving(self, settings: ClusterSettings) -> AsyncIterator[str]:
        """Serve calls during the block, and yield the address at which the other controllers reach this one."""
        handlers: Any = {
            name: grpc.unary_stream_rpc_method_handler(self._handler(it)) for name, it in self._methods.items()
        }
        server = grpc.aio.server(
            handlers=[grpc.method_handlers_generic_handler(_SERVICE, handlers)], options=_SERVER_OPTIONS
        )
        listen, credentials = settings.listen or "127.0.0.1:0", [(self._pem, self._pem)]
        try:
            port = server.add_secure_port(listen, grpc.ssl_server_credentials(credentials, self._pem, True))
            host = listen.rpartition(":")[0]
            is_any = host in ("0.0.0.0", "[::]")
            address = settings.address or f"{socket.gethostbyname(socket.gethostname()) if is_any else host}:{port}"
        except RuntimeError:
            raise SetupError(f"Cannot listen on {listen}. Stop what uses it, or change `cluster.listen`.") from None
        except OSError:
            raise SetupError("This machine's name has no address. Give one as `cluster.address`.") from None
        await server.start()
        try:
            yield address
        finally:
            await server.stop(_SHUTDOWN_GRACE_S)
            self.close_channels_except(())
            await asyncio.gather(*self._closings)

    def _handler(self, method: Any) -> Callable[[bytes, Any], Awaitable[None]]:
        async def handle(sent: bytes, context: Any) -> None:
            names, arguments, answer = _codec(method.__func__)
            assignment, *values = arguments.validate_json(sent)
            try:
                await self._require_holding(assignment)
                async with aclosing(_answers(method(**dict(zip(names, values, strict=True))))) as answers:
                    async for value in answers:
                        await context.write(_VALUE + answer.dump_json(value))
            except Refusal as refusal:
                if isinstance(refusal, StoreUnavailable):  # The caller's own connection to the store may work.
                    await context.abort(grpc.StatusCode.UNAVAILABLE, "it is not ready, or is cut off from the store")
                await context.write(_REFUSAL + json.dumps(vars(refusal)).encode())
            except Exception:
                _log.exception("a call from another controller failed", method=self._names[method])
                await context.abort(grpc.StatusCode.INTERNAL, "it failed, and its log has the cause")

        return handle

    async def call(self, member: Member, assignment: str, call: Any) -> AsyncGenerator[Any, None]:
        """Run `call`, a partial of one of the methods, on another controller, and yield what it returns or yields.

        Raises the method's own `Refusal`, or `OwnerUnreachable` if the call fails or the member is declared dead.
        """
        names, arguments, answer = _codec(call.func.__func__)
        given = inspect.signature(call.func).bind(*call.args, **call.keywords)
        given.apply_defaults()
        if member not in self._channels:
            credentials = grpc.ssl_channel_credentials(self._pem, self._pem, self._pem)
            self._channels[member] = grpc.aio.secure_channel(member.address, credentials, _CLIENT_OPTIONS)
        method: Any = self._channels[member].unary_stream(f"/{_SERVICE}/{self._names[call.func]}")
        replies = method(arguments.dump_json((assignment, *(given.arguments[name] for name in names))))
        try:
            while (reply := await replies.read()) is not grpc.aio.EOF:
                if reply[:1] == _REFUSAL:
                    raise Refusal(**json.loads(reply[1:]))
                yield answer.validate_json(reply[1:])
        except (grpc.RpcError, asyncio.CancelledError) as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            cause = (error.details() or "") if isinstance(error, grpc.RpcError) else "it has been declared dead"
            cause = cause.rpartition("last error: ")[2]
            raise OwnerUnreachable(f"The controller at {member.address} has not served this ({cause})") from None
        finally:
            replies.cancel()

    def close_channels_except(self, members: Sequence[Member]) -> None:
        """Close the channels to all controllers but these, which ends the calls that are open on them."""
        for member in self._channels.keys() - set(members):
            self._closings.add(closing := asyncio.create_task(self._channels.pop(member).close()))
            closing.add_done_callback(self._closings.discard)


async def _answers(invocation: Any) -> AsyncGenerator[Any, None]:
    """Yield the result of a coroutine, or each value of an asynchronous generator."""
    if inspect.isawaitable(invocation):
        yield await invocation
        return
    async with aclosing(invocation):
        async for value in invocation:
            yield value


@cache
def _codec(function: Callable[..., Any]) -> tuple[list[str], TypeAdapter[Any], TypeAdapter[Any]]:
    """Return a method's parameter names, and the JSON codecs of its arguments and of its answer."""
    hints = get_type_hints(function, include_extras=True)
    answer = hints.pop("return")
    arguments: Any = tuple.__class_getitem__((str, *hints.values()))
    answer = answer if inspect.iscoroutinefunction(function) else get_args(answer)[0]
    return list(hints), TypeAdapter(arguments, config=_JSON), TypeAdapter(answer, config=_JSON)
