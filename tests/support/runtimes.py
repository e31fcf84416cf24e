"""Gives the blocking, asyncio and trio clients one blocking interface, so that a test is written once."""

import asyncio
import inspect
import threading
from concurrent.futures import Future
from functools import partial

import trio

from mcpdial import AsyncClient, Client


class Job:
    """A call under way."""

    def __init__(self):
        self.future = Future()
        self.cancel = None
        """Set under the async runtimes."""

    def result(self, seconds=60):
        return self.future.result(seconds)

    def done(self):
        return self.future.done()


class Cancelled(Exception):
    pass


class Blocking:
    name = "blocking"
    client_type = Client
    is_async = False

    def run(self, function, *args, **kwargs):
        return function(*args, **kwargs)

    def start(self, function, *args, **kwargs):
        job = Job()

        def work():
            try:
                job.future.set_result(function(*args, **kwargs))
            except Exception as error:
                job.future.set_exception(error)

        threading.Thread(target=work, daemon=True).start()
        return job

    def stop(self):
        pass


class _Async:
    """An event loop in a thread of its own. Each call is a task of its own."""

    client_type = AsyncClient
    is_async = True

    def __init__(self):
        self._started = threading.Event()
        self._thread = threading.Thread(target=self._main, daemon=True)
        self._thread.start()
        self._started.wait()

    def run(self, function, *args, **kwargs):
        return self.start(function, *args, **kwargs).result()

    def start(self, function, *args, **kwargs):
        job = Job()

        async def work():
            try:
                job.future.set_result(await function(*args, **kwargs))
            except Exception as error:
                job.future.set_exception(error)
            finally:
                if not job.done():
                    job.future.set_exception(Cancelled())

        job.cancel = self._spawn(work)
        return job

    def stop(self):
        self._call_soon(self._stop.set)
        self._thread.join(20)
        assert not self._thread.is_alive()


class Asyncio(_Async):
    name = "asyncio"
    sleep = staticmethod(asyncio.sleep)
    current_task = staticmethod(asyncio.current_task)

    def _main(self):
        async def main():
            self._loop, self._stop, self._tasks = asyncio.get_running_loop(), asyncio.Event(), set()
            self._call_soon = self._loop.call_soon_threadsafe
            self._started.set()
            await self._stop.wait()

        asyncio.run(main())

    def _spawn(self, work):
        future = asyncio.run_coroutine_threadsafe(work(), self._loop)
        self._tasks.add(future)
        future.add_done_callback(self._tasks.discard)
        return lambda: self._call_soon(self._loop.call_soon, future.cancel)  # only once it has begun


class Trio(_Async):
    name = "trio"
    sleep = staticmethod(trio.sleep)
    current_task = staticmethod(trio.lowlevel.current_task)

    def _main(self):
        async def main():
            self._stop, self._call_soon = trio.Event(), trio.lowlevel.current_trio_token().run_sync_soon
            async with trio.open_nursery() as self._nursery:
                self._started.set()
                await self._stop.wait()
                self._nursery.cancel_scope.cancel()

        trio.run(main)

    def _spawn(self, work):
        scope = trio.CancelScope()

        async def scoped():
            with scope:
                await work()

        self._call_soon(self._nursery.start_soon, scoped)
        return lambda: self._call_soon(scope.cancel)


RUNTIMES = [Blocking, Asyncio, Trio]
_ASYNC_NAMES = {"close": "aclose", "__enter__": "__aenter__", "__exit__": "__aexit__"}


class BlockingProxy:
    """A client, subscription or hub of any runtime, with blocking methods. `real` is the object itself."""

    def __init__(self, runtime, real):
        self.runtime = runtime
        self.real = real

    def _member(self, name):
        return getattr(self.real, _ASYNC_NAMES.get(name, name) if self.runtime.is_async else name)

    def __getattr__(self, name):
        member = self._member(name)
        return partial(self.runtime.run, member) if inspect.iscoroutinefunction(member) else member

    def start(self, name, *args, **kwargs):
        """Begin an operation in another thread or task."""
        return self.runtime.start(self._member(name), *args, **kwargs)

    def listen(self, **wanted):
        return BlockingProxy(self.runtime, self.real.listen(**wanted))

    def __enter__(self):
        self.runtime.run(self._member("__enter__"))
        return self

    def __exit__(self, *error):
        self.runtime.run(self._member("__exit__"), *error)
