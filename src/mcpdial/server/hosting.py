"""Gives a server an engine on each event loop that uses it, and ends that engine."""

import asyncio
import contextvars
import gc
import math
import os
import signal
import sys
import threading
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, asynccontextmanager, contextmanager, nullcontext, suppress
from functools import partial
from queue import Empty, SimpleQueue
from time import monotonic, sleep
from typing import Any, TypeAlias

from .._runtime.cancellation import cancel_all
from .._wire.codec import Json
from .._wire.names import IN_PROCESS
from .engine import ServerEngine, ServerSettings
from .limits import Limits
from .replicas.publisher import Publisher
from .services import Offerings
from .threads import Jobs, ThreadPool, main_thread_jobs

# Serves with an engine until the event is set, or it has nobody left to serve.
Serve: TypeAlias = Callable[[ServerEngine, asyncio.Event], Awaitable[None]]
_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class _Hosted:
    """An engine, and what keeps it going."""

    def __init__(self, engine: ServerEngine) -> None:
        self.engine = engine
        self.holders = 0
        self.has_owner = False
        """Something other than a client has held it, and will end it."""
        self.endpoint: Any = None
        self.closer: asyncio.Task[None] | None = None


class _SignalHandler:
    """Goes before an ASGI server's own. That waits for open streams, and only then tells its application of the end."""

    def __init__(self, hosted: _Hosted, previous: Any) -> None:
        while isinstance(previous, _SignalHandler) and previous._hosted.engine.loop.is_closed():
            previous = previous._previous
        self._hosted: _Hosted = hosted
        self._previous: Any = previous

    def __call__(self, number: int, frame: Any) -> None:
        hosted, loop = self._hosted, self._hosted.engine.loop
        if hosted.closer is not None or not loop.is_running():
            self._previous(number, frame)
        elif hosted.has_owner:
            loop.call_soon_threadsafe(self._start, hosted.engine.finish_calls, lambda: None)
            self._previous(number, frame)
        else:  # nothing would wait for the lifespan's end, so the ASGI server hears of the signal after that
            loop.call_soon_threadsafe(self._start, self._close, partial(self._previous, number, None))

    def _start(self, close: Callable[[], Any], then: Callable[[], object]) -> None:
        closer = self._hosted.closer = self._hosted.closer or asyncio.Task(close())
        closer.add_done_callback(lambda _: then())

    async def _close(self) -> None:
        threading.Thread(target=self._finish_at_exit, name="mcpdial-exit", daemon=False).start()
        await self._hosted.engine.close()

    def _finish_at_exit(self) -> None:
        """A server that takes signals through its loop, as granian does, cannot be held up. It just stops the loop."""
        closer, loop, main = self._hosted.closer, self._hosted.engine.loop, threading.main_thread()
        while closer is not None and not closer.done() and not loop.is_closed():
            if not main.is_alive():
                loop.run_until_complete(asyncio.wait([closer]))
            main.join(0.05)


class _Executor(ThreadPoolExecutor):
    """For `asyncio.to_thread`. The usual one would make the exit wait for a thread that hangs."""

    def __init__(self, limits: Limits) -> None:
        super().__init__()
        self._loop, self._pool = asyncio.get_running_loop(), ThreadPool(limits)

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        outcome: Future[Any] = Future()

        def work() -> None:
            try:
                if outcome.set_running_or_notify_cancel():
                    outcome.set_result(function(*args, **kwargs))
            except BaseException as error:  # raised in the pool's task, SystemExit would stop the loop
                outcome.set_exception(error)

        queued = asyncio.run_coroutine_threadsafe(self._pool.run(work, None), self._loop)
        queued.add_done_callback(lambda _: outcome.cancel())  # if it never ran
        return outcome

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._pool.close()


class Host:
    """There is one engine for each loop. It ends with its last holder, or with the loop if it has none."""

    def __init__(self, settings: ServerSettings, offerings: Offerings) -> None:
        self._settings, self._offerings = settings, offerings
        self._publisher = Publisher(settings.open_store)
        self._by_loop: dict[asyncio.AbstractEventLoop, _Hosted] = {}

    def _hosted(self) -> _Hosted:
        if (hosted := self._by_loop.get(loop := asyncio.get_running_loop())) is None:
            for closed in [each for each in list(self._by_loop) if each.is_closed()]:
                self._by_loop.pop(closed).engine.services.threads.close()
            hosted = self._by_loop[loop] = _Hosted(ServerEngine(self._settings, self._offerings))
        return hosted

    @property
    def engines(self) -> list[ServerEngine]:
        return [each.engine for each in list(self._by_loop.values())]

    def announce(self, method: str, params: Json, *, is_explicit: bool) -> None:
        """From any thread. A process that is not serving tells the replicas only what its author asks it to."""
        engines = self.engines
        for engine in engines:
            _on_loop(engine.loop, partial(engine.announce, method, params))
        if self._settings.is_shared:
            change = {"method": method, "params": params, "told": [each.relay.id for each in engines]}
            if running := next((each for each in engines if each.loop.is_running()), None):
                _on_loop(running.loop, partial(running.relay.post, "change", change))
            elif is_explicit:
                self._publisher.publish(change)

    @asynccontextmanager
    async def running(self, *, is_client: bool = False, starts: bool = True) -> AsyncIterator[ServerEngine]:
        hosted = self._hosted()
        hosted.holders += 1
        hosted.has_owner |= not is_client
        try:
            if starts:
                await hosted.engine.start()
            yield hosted.engine
        finally:
            hosted.holders -= 1
            if not hosted.holders and (hosted.has_owner or hosted.endpoint is None):  # or HTTP callers still use it
                self._by_loop.pop(hosted.engine.loop, None)
                await hosted.engine.close(waits_for_tasks=hosted.has_owner or self._settings.is_shared)

    # Under an ASGI server.

    def serve_asgi(self, scope: Any, receive: Any, send: Any) -> Any:
        """Gives what to await."""
        if scope["type"] == "lifespan":
            return self._run_lifespan(receive, send)
        if scope["type"] != "http":
            return send({"type": "websocket.close"})
        if (hosted := self._hosted()).endpoint is None:
            from .http.endpoint import Endpoint

            hosted.endpoint = Endpoint(hosted.engine)
            if IN_PROCESS not in (scope.get("extensions") or ()):
                self._close_on_signal(hosted)
        return hosted.endpoint.serve(scope, receive, send)

    async def _run_lifespan(self, receive: Any, send: Any) -> None:
        await receive()
        phase = "startup"
        try:
            async with self.running():
                await send({"type": "lifespan.startup.complete"})
                phase = "shutdown"
                await receive()
        except (Exception, SystemExit) as error:
            await send({"type": f"lifespan.{phase}.failed", "message": "".join(traceback.format_exception(error))})
        else:
            await send({"type": "lifespan.shutdown.complete"})

    def _close_on_signal(self, hosted: _Hosted) -> None:
        for number in _SIGNALS if threading.current_thread() is threading.main_thread() else ():
            if callable(previous := signal.getsignal(number)) and previous is not signal.default_int_handler:
                signal.signal(number, _SignalHandler(hosted, previous))

    # On its own.

    @contextmanager
    def in_thread(
        self, serve: Serve, jobs: Jobs | None = None, *, starts: bool = True
    ) -> Iterator[tuple[Future[None], Callable[[], None]]]:
        """Serve on a loop in a thread. Gives its outcome, and a function that stops it. The block's end waits.

        Without `starts`, it is for `serve` to start the engine.
        """
        ready: Future[Callable[[], None]] = Future()
        outcome: Future[None] = Future()

        async def main() -> None:
            main_thread_jobs.set(jobs)
            loop, stop = asyncio.get_running_loop(), asyncio.Event()

            def stop_soon() -> None:
                with suppress(RuntimeError):  # the loop has closed
                    loop.call_soon_threadsafe(stop.set)

            loop.set_default_executor(_Executor(self._settings.limits))
            ready.set_result(stop_soon)
            async with self.running(starts=False) as engine:
                if not starts or await _start_unless(stop, engine):
                    await serve(engine, stop)

        def run() -> None:
            # Made in the main thread, on Windows, the loop would take the signal wake-up descriptor.
            with asyncio.Runner() as runner:  # the outcome comes first, since a task may refuse to be cancelled
                task = runner.get_loop().create_task(main())
                try:
                    while not task.done():
                        with suppress(SystemExit, KeyboardInterrupt):  # in any task, these stop the whole loop
                            runner.get_loop().run_until_complete(task)
                    outcome.set_result(task.result())
                except BaseException as error:
                    outcome.set_exception(error)

        thread = threading.Thread(target=contextvars.copy_context().run, args=[run], name="mcpdial-server", daemon=True)
        thread.start()
        stop = ready.result()
        try:
            yield outcome, stop
        finally:
            stop()
            wait([outcome], min(4 * self._settings.limits.shutdown_time + 5, 1e9))  # a function may block the loop
            if outcome.done():
                thread.join(1)
                outcome.result()

    def run(self, serve: Serve, *, starts: bool = True) -> None:
        """The calling thread stays free, for signals and for the functions that ask for the main thread."""
        jobs: Jobs = SimpleQueue()
        is_main, stopped_at = threading.current_thread() is threading.main_thread(), math.inf
        is_in_job, lock = False, threading.Lock()
        serving = self.in_thread(serve, jobs if is_main else None, starts=starts)
        with _frozen_heap() if is_main else nullcontext(), serving as (outcome, stop), ExitStack() as handlers:

            def on_signal(number: int, frame: Any) -> None:
                nonlocal stopped_at, is_in_job
                if is_in_job and outcome.done():
                    is_in_job = False
                    raise KeyboardInterrupt
                if stopped_at < math.inf and number == signal.SIGINT:
                    os._exit(128 + number)  # the second Ctrl-C
                stopped_at = min(stopped_at, monotonic())
                stop()

            def on_end(_: object) -> None:
                jobs.put(None)
                while is_in_job:  # a signal does not end a wait that begins just after it
                    with lock:  # so that it comes while the handler is still ours
                        if is_in_job:
                            _interrupt_main_thread()
                    sleep(0.05)

            for number in _SIGNALS if is_main else ():
                handlers.callback(signal.signal, number, signal.signal(number, on_signal))
            outcome.add_done_callback(on_end)
            while not outcome.done() and monotonic() < stopped_at + self._settings.limits.shutdown_time:
                with suppress(Empty, KeyboardInterrupt):  # in short waits, which a signal does not always end
                    if job := jobs.get(timeout=0.2):
                        is_in_job = True
                        try:
                            job()
                        finally:
                            with lock:
                                is_in_job = False


@contextmanager
def _frozen_heap() -> Iterator[None]:
    """For a server that is the whole program, whose modules the collector need not go through again and again."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def _on_loop(loop: asyncio.AbstractEventLoop, action: Callable[[], object]) -> None:
    if asyncio._get_running_loop() is loop:
        action()
    else:
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(action)


async def _start_unless(stop: asyncio.Event, engine: ServerEngine) -> bool:
    starting, stopped = asyncio.Task(engine.start()), asyncio.Task(stop.wait())
    try:
        await asyncio.wait([starting, stopped], return_when=asyncio.FIRST_COMPLETED)
        if has_ended := starting.done():
            starting.result()
        return has_ended
    finally:
        await cancel_all([starting, stopped])


class _Fork(threading.local):
    """A child has no server to stop. With our handlers it would ignore SIGTERM, which `multiprocessing` relies on."""

    def before(self) -> None:
        """Blocks the signals, since a child loses one that comes before its handlers are changed."""
        self._ours = [each for each in _SIGNALS if getattr(signal.getsignal(each), "__module__", None) == __name__]
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, self._ours)

    def after(self) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)

    def in_child(self) -> None:
        for number in self._ours:
            signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)
        self.after()


if sys.platform != "win32":
    _fork = _Fork()
    os.register_at_fork(before=_fork.before, after_in_parent=_fork.after, after_in_child=_fork.in_child)


def _interrupt_main_thread() -> None:
    if sys.platform == "win32":
        signal.raise_signal(signal.SIGINT)
    else:
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
