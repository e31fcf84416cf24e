"""A started server as a command's target."""

import asyncio
from typing import Any

from .._rpc import Received
from .._wire import envelope
from .._wire.lines import LineSplitter, Overlong
from ..errors import TransportError, printable
from ..transports.channel import Channel, ChannelPeer, Exchange, FailureKind
from ..transports.targets import Stdio
from . import failures, sockets
from .records import Files, Record


class Started(Stdio):
    """Raises StateLostError if the process has said that it ended, or the configuration has changed."""

    def __init__(self, files: Files, record: Record) -> None:
        super().__init__(record.name)
        self.files, self.record = files, record
        self.channel_factory = lambda peer, _: _SocketChannel(self, peer)
        if record.address is None or (key := files.read_key()) is None or record.ended:
            raise self.failure("is still starting. Wait for `mcpdial start` to end")
        if record.origin is not None:
            from .origins import change_of

            if change := change_of(record, key):
                raise record.lost(change)
        self.address, self.key = record.address, key

    def __str__(self) -> str:
        return printable(self.record.name, 120)

    def failure(self, if_running: str) -> TransportError:
        """The process has written its reason down before it lets go of a command."""
        now = self.files.load()
        if now is None or now.started_at != self.record.started_at:
            return self.record.lost("it was stopped")
        if now.ended or not self.files.is_running():
            return now.lost()
        return TransportError(f"The started server {self.record.name!r} {if_running}.")


class _SocketChannel(Channel, asyncio.Protocol):
    """Both ends are mcpdial's, so every line is a message."""

    is_process = True

    def __init__(self, target: Started, peer: ChannelPeer[Any]) -> None:
        super().__init__(peer)
        self._target = target
        self._lines = LineSplitter(peer.max_message_size)
        self._transport: Any = None
        peer.observers += (self._take_failure,)

    async def open(self) -> None:
        try:
            own = await sockets.connect(self._target.address, self._target.key, "use")
        except TimeoutError:
            raise self._target.failure(f"did not answer within {sockets.GREETING_TIME} s") from None
        except OSError as error:
            raise self._target.failure(f"cannot be reached: {error.strerror or error}") from None
        self._transport, _ = await asyncio.get_running_loop().create_connection(lambda: self, sock=own)

    def send(self, exchange: Exchange) -> None:
        if not self._transport.is_closing():
            exchange.sent = True
            self._transport.write(exchange.frame + b"\n")
            if exchange.method.is_notification:
                exchange.succeed()

    def abandon(self, exchange: Exchange) -> None:
        pass

    def data_received(self, data: bytes) -> None:
        for line in self._lines.feed(data):
            if type(line) is not Overlong:
                self.peer.receive(line)
            elif exchange := self.peer.awaiting(envelope.salvage_id(line)):
                exchange.fail(self.too_large())

    def _take_failure(self, received: Received) -> None:
        if (error := failures.from_wire(received.message)) and (
            exchange := self.peer.awaiting(received.message.get("id"))
        ):
            exchange.fail(error)

    def connection_lost(self, exc: Exception | None) -> None:
        if not self.is_lost:
            try:
                error = self._target.failure("closed the connection")
            except (ValueError, OSError):  # its record cannot be read
                error = self._target.record.lost()
            self.lose(error, FailureKind.EXITED)

    async def close(self) -> None:
        self.is_lost = True
        if self._transport is not None:
            self._transport.abort()
            await asyncio.sleep(0)  # it closes on the loop's next turn
