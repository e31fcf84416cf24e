"""The framework's server, with a record of what it was sent and with settings that suit tests."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any

from .. import server
from ..errors import ServerError
from ..server import Limits, RpcError, ToolFailure, stdio


class Server(server.Server):
    """`received` has every message that it was sent, and `received_headers` the headers of every HTTP request.

    It shows callers the text of any exception, so it is not for production.
    """

    def __init__(self, name: str = "test", version: str = "1.0", *, records: bool = True, **options: Any) -> None:
        self.records = records
        self.received: list[Any] = []
        self.received_headers: list[dict[str, str]] = []
        defaults: dict[str, Any] = {
            "declares": ["tools", "resources", "prompts", "completions", "logging"],
            "replay": True,
            "secret": "the same for every test server",  # so that one can finish the call that another began
            "objects_only": True,
            "limits": Limits(shutdown_time=0.5, message_size=256 << 20, threads=1000, threads_per_caller=1000),
            "on_crash": _show_to_caller,
            "on_message": self._record if records else None,
        }
        super().__init__(name, version, **defaults | options)

    def _record(self, message: Any) -> None:
        if self.records:
            self.received.append(message)

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if self.records and scope["type"] == "http":
            self.received_headers.append({name.decode(): text.decode("latin-1") for name, text in scope["headers"]})
        await super().__call__(scope, receive, send)

    def run_stdio(self, input: IO[bytes] | None = None, output: IO[bytes] | None = None) -> None:
        """Serve on stdin and stdout, or on the given streams, until the input ends."""
        if input is None or output is None:
            self.run()
        else:
            self._host.run(
                lambda engine, stop: stdio.serve(engine, input, output, stop, owns_files=False), starts=False
            )

    @contextmanager
    def serve_http(self, port: int = 0) -> Iterator[str]:
        """Serve on loopback, in a thread, for the length of a `with` block. It gives the URL."""
        from ..server.http import runner

        with runner.listen("127.0.0.1", port) as listener, self._host.in_thread(partial(runner.serve, self, listener)):
            yield runner.url_of(listener)


def _show_to_caller(error: BaseException) -> ToolFailure | RpcError:
    if type(error) is ServerError:
        return RpcError(error.code, error.message, error.data)
    return ToolFailure(str(error) or type(error).__name__)
