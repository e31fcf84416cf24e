"""Newline-delimited JSON over a child process's pipes."""

import asyncio
import logging
import math
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any

from ..._logs import stderr_logger, stdout_logger
from ..._rpc import Received
from ..._runtime.cancellation import uninterrupted
from ..._wire import envelope
from ..._wire.codec import Frame, NotJsonError, decode
from ..._wire.lines import LineSplitter, Overlong, split_banner
from ...errors import TransportError
from ..channel import Channel, ChannelPeer, Exchange, FailureKind, shrink_reads
from ..targets import Stdio
from .launch import ProcessTree, launch

STDERR_LINES, STDERR_LINE_BYTES = 40, 8192
# The exit status and the ends of the pipes come in any order, and a grandchild may hold the pipes for ever.
LAST_OUTPUT_WAIT, EXIT_STATUS_WAIT = 0.1, 0.5
# A line past the size limit costs only its own call if it ends within this time.
OVERLONG_WAIT = 1.0
# An answer that follows a banner on its line counts only if none comes on a line of its own within this time.
GLUED_ANSWER_WAIT = 1.0
USUAL_PIPE_SIZE, WIDE_PIPE_SIZE = 1 << 16, 1 << 20


class _Pipe(asyncio.Protocol):
    """One of the process's three pipes."""

    def __init__(self, on_data: Callable[[bytes], None], on_change: Callable[[], None]) -> None:
        self.data_received = on_data  # type: ignore[method-assign, assignment]
        self._on_change = on_change
        self.transport: Any = None
        self.is_full = False
        self.has_ended = False

    def connection_made(self, transport: Any) -> None:
        self.transport = transport
        shrink_reads(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self.has_ended = True
        self._on_change()

    def pause_writing(self) -> None:
        self.is_full = True

    def resume_writing(self) -> None:
        self.is_full = False
        self._on_change()


class StdioChannel(Channel):
    """Owns one process, from its start to the end of its tree."""

    is_process = True

    def __init__(self, target: Stdio, peer: ChannelPeer[Any]) -> None:
        super().__init__(peer)
        self._target = target
        self._loop = asyncio.get_running_loop()
        self._tree: ProcessTree | None = None
        self._stdin = _Pipe(lambda _: None, self._on_change)
        self._stdout = _Pipe(self._on_stdout, self._on_change)
        self._stderr = _Pipe(self._on_stderr, self._on_change)
        self._lines = LineSplitter(peer.max_message_size)
        self._stderr_lines = LineSplitter(STDERR_LINE_BYTES)
        self._stderr_tail: deque[Frame] = deque(maxlen=STDERR_LINES)
        self._noise: deque[Frame] = deque(maxlen=10)
        # Frames wait here, not in the pipe's buffer, so that an abandoned one is never written at all.
        self._outbox: dict[int, Exchange] = {}
        self._glued: dict[int, tuple[Frame, asyncio.TimerHandle]] = {}
        self._is_widened = False
        self._exit_code: int | None = None
        self.exited_at = math.inf
        self._dying: asyncio.TimerHandle | None = None
        self._overlong: asyncio.TimerHandle | None = None

    async def open(self) -> None:
        self._tree = launch(self._target, self.peer.name)
        popen = self._tree.popen
        self._in_thread(lambda: self._on_loop(self._on_exit, popen.wait()))
        # Cancelled midway, uvloop closes the descriptor but not its file, which would later close another's.
        await uninterrupted(self._attach(self._tree))

    async def _attach(self, tree: ProcessTree) -> None:
        popen = tree.popen
        await self._loop.connect_read_pipe(lambda: self._stdout, popen.stdout)
        await self._loop.connect_read_pipe(lambda: self._stderr, popen.stderr)
        await self._loop.connect_write_pipe(lambda: self._stdin, popen.stdin)

    def send(self, exchange: Exchange) -> None:
        is_first = not self._outbox
        self._outbox[exchange.key] = exchange
        if len(self.peer.pending) == 1:
            self._flush()
        elif is_first:  # other calls are probably about to send, and one write can serve them all
            self._loop.call_soon(self._flush)

    def abandon(self, exchange: Exchange) -> None:
        self._outbox.pop(exchange.key, None)

    def _flush(self) -> None:
        pipe = self._stdin.transport
        if not self._outbox or self._stdin.is_full or self._dying or pipe.is_closing():
            return
        batch = [exchange for exchange in self._outbox.values() if not exchange.done]
        self._outbox = {}
        pipe.write(b"\n".join([*[exchange.frame for exchange in batch], b""]))
        if pipe.is_closing():  # the write was refused, so the server has none of it
            return
        for exchange in batch:
            exchange.sent = True
            if exchange.method.is_notification:
                exchange.succeed()

    def _on_stdout(self, chunk: bytes) -> None:
        if self.is_lost:  # nobody waits for it, and a flood must not slow the closing
            return
        for line in self._lines.feed(chunk):
            if type(line) is Overlong:
                self._on_overlong(line)
            elif b"{" in line:
                self.peer.receive(line)
            else:  # many times cheaper than finding out why it is not JSON
                self.peer.on_unreadable(Received(None, line, len(line), "it is not a JSON object"), None)
        if len(chunk) >= USUAL_PIPE_SIZE and not self._is_widened:
            self._widen_stdout()
        if self._lines.overflowing and self._overlong is None:
            self._overlong = self._loop.call_later(OVERLONG_WAIT, self.lose, self.too_large(), FailureKind.EXITED)

    def _widen_stdout(self) -> None:
        """It halves the time of a large result. Done only on need, as a user's pipes share a quota."""
        self._is_widened = True
        if sys.platform == "linux" and self._tree is not None and self._tree.popen.stdout is not None:
            import fcntl

            with suppress(OSError):
                fcntl.fcntl(self._tree.popen.stdout, fcntl.F_SETPIPE_SZ, WIDE_PIPE_SIZE)

    def _on_overlong(self, ends: Overlong) -> None:
        if self._overlong is not None:
            self._overlong.cancel()
            self._overlong = None
        answered = envelope.salvage_id(ends)
        if answered is None:
            self.fail_all(self.too_large())
        elif exchange := self.peer.awaiting(answered):
            exchange.fail(self.too_large())

    def keep_noise(self, frame: Frame) -> Frame:
        if (parts := split_banner(frame)) and self._hold_glued(parts[1]):
            frame = parts[0]
        if frame.strip():
            self._noise.append(frame[:STDERR_LINE_BYTES])
            if stdout_logger.isEnabledFor(logging.DEBUG):
                stdout_logger.debug("%s: %s", self.peer.name, self._quote(frame, 2000))
        return frame

    def _hold_glued(self, frame: Frame) -> bool:
        """Keep a frame for later, if it is a valid answer to a request that waits."""
        try:
            message = decode(frame)
        except NotJsonError:
            return False
        is_answer = envelope.is_response(message) and not envelope.fault(message)
        if not (is_answer and (exchange := self.peer.awaiting(message.get("id")))):
            return False
        if earlier := self._glued.get(exchange.key):
            earlier[1].cancel()
        self._glued[exchange.key] = frame, self._loop.call_later(GLUED_ANSWER_WAIT, self._deliver_glued, exchange.key)
        return True

    def _deliver_glued(self, key: int) -> None:
        frame, timer = self._glued.pop(key)
        timer.cancel()
        if (exchange := self.peer.awaiting(key)) and not exchange.done:
            self.peer.receive(frame)

    def _on_stderr(self, chunk: bytes) -> None:
        lines = self._stderr_lines.feed(chunk)
        self._stderr_tail += lines
        # A legacy server may print a long stack trace about the probe, which is no news to the user.
        level = logging.DEBUG if self.peer.is_probing else logging.INFO
        if stderr_logger.isEnabledFor(level):
            for line in lines:
                stderr_logger.log(level, "%s: %s", self.peer.name, self._quote(line, 2000))

    def _on_exit(self, code: int) -> None:
        self._exit_code, self.exited_at = code, monotonic()
        if self._dying is not None:
            self._dying.cancel()
        self._dying = self._loop.call_later(LAST_OUTPUT_WAIT, self._report_death)
        self._on_change()

    def _on_change(self) -> None:
        if self._exit_code is not None and self._stdout.has_ended and self._stderr.has_ended:
            self._report_death()
        elif self._dying is None and (self._stdout.has_ended or self._stdin.has_ended):
            self._dying = self._loop.call_later(EXIT_STATUS_WAIT, self._report_death)
        elif self._stdin.transport is not None:
            self._flush()

    def _report_death(self) -> None:
        if self.is_lost:
            return
        self._read_unfinished_lines()
        for key in list(self._glued):
            self._deliver_glued(key)
        code = self._exit_code
        if code is None:
            what = f"closed its {'stdout' if self._stdout.has_ended else 'stdin'}"
        elif code < 0:
            what = f"was killed by signal {-code} ({signal.strsignal(-code)})"
        else:
            what = f"exited with status {code}"
        error = TransportError(f"{self.peer.name}: the server {what}.", exit_code=code, stderr=self.last_stderr())
        self.lose(error.with_details(self.diagnostics()), FailureKind.EXITED)

    def _read_unfinished_lines(self) -> None:
        if self._stderr_lines.unfinished:
            self._on_stderr(b"\n")
        with suppress(NotJsonError):  # the exit says more about half an answer than a parser can
            decode(self._lines.unfinished)
            self._on_stdout(b"\n")

    def diagnostics(self) -> str:
        rest = self._lines.unfinished
        # Half an answer is no noise, and may be another caller's.
        noise = self._quote_all(self._noise, b"" if rest.startswith(b"{") else rest)
        sections = {"Other output on stdout": noise, "Its last lines on stderr": self.last_stderr()}
        return "\n".join(f"{title}:\n{lines}" for title, lines in sections.items() if lines)

    def last_stderr(self) -> str:
        return self._quote_all(self._stderr_tail, self._stderr_lines.unfinished)

    def _quote_all(self, lines: deque[Frame], unfinished: Frame) -> str:
        """With the unfinished line, which may be a prompt that the server is waiting at."""
        return "\n".join(self._quote(line, 500) for line in (*lines, unfinished)).strip("\n")

    def _quote(self, line: Frame, limit: int) -> str:
        if type(line) is Overlong:  # whole words only, since half of a secret would not be masked
            line = line[: envelope.EDGE].rpartition(b" ")[0] + b" ..."
        indent = line[:80].removesuffix(line[:80].lstrip(b" \t"))  # a traceback needs it, and quoting trims
        return (indent.decode() + self.peer.secrets.quote(line, limit)).rstrip()

    async def close(self) -> None:
        self.is_lost = True
        tree, self._tree = self._tree, None
        if tree is None:
            return
        gone = asyncio.Event()

        def end_tree() -> None:
            try:
                tree.end(lambda: self._on_loop(self._close_stdin, tree))
                tree.popen.poll()
            finally:
                self._on_loop(gone.set)

        # In a thread of its own, so that the tree ends even if this loop stops first.
        self._in_thread(end_tree)
        try:
            await gone.wait()
        finally:
            self._release(tree)
        if self._stderr_lines.unfinished:
            self._on_stderr(b"\n")
        await asyncio.sleep(0)  # pipe transports close on the loop's next turn

    def _close_stdin(self, tree: ProcessTree) -> None:
        pipe = self._stdin.transport
        if pipe is None and tree.popen.stdin:
            tree.popen.stdin.close()
        elif pipe is not None:
            pipe.close()

    def _release(self, tree: ProcessTree) -> None:
        stdin = self._stdin.transport
        if stdin is not None and not self._stdin.has_ended and stdin.get_write_buffer_size():
            stdin.abort()
        self._close_stdin(tree)
        for pipe, file in ((self._stdout, tree.popen.stdout), (self._stderr, tree.popen.stderr)):
            if owner := pipe.transport or file:
                owner.close()
        for timer in (self._dying, self._overlong, *(timer for _, timer in self._glued.values())):
            if timer is not None:
                timer.cancel()

    @staticmethod
    def _in_thread(work: Callable[[], None]) -> None:
        threading.Thread(target=work, name="mcpdial-process", daemon=True).start()

    def _on_loop(self, callback: Callable[..., None], *args: Any) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(callback, *args)
