"""Tells a server's author what a strict client will trip on. It never calls a tool.

`run` finds the versions that work and runs the `rules` on a `server`, which talks through a `connection`.
"""

from collections.abc import Callable, Collection

from .._runtime import EngineLoop
from .._wire import versions
from ..client.context import ClientContext
from ..client.options import ClientSettings
from ..errors import ConfigError
from ..hub.names import suggestion
from ..transports.targets import Http, Stdio, as_target, describe
from ..types import WireMessage
from .report import Finding, Outcome, Report
from .rules import NAMES
from .run import CheckRun

__all__ = ["NAMES", "Finding", "Outcome", "Report", "check"]


def check(
    target: Stdio | Http | str,
    *,
    timeout: float = 10,
    connect_timeout: float = 120,
    protocol_version: str | None = None,
    ignore: Collection[str] = (),
    strict: bool = False,
    on_message: Callable[[WireMessage], object] | None = None,
) -> Report:
    """Check the newest version that works in each era, or `protocol_version` alone.

    `timeout` is the longest wait for one answer, and `connect_timeout` for the first. `on_message` is as a
    client's. A server that cannot be reached, wants a login or has no version to check raises a client's error.
    The findings of the rules in `ignore` are left out. With `strict`, a report with a warning is not `ok`.
    """
    server = as_target(target)
    if not isinstance(server, Stdio | Http):
        raise ConfigError("Only a Stdio or Http target can be checked.")
    only = None if protocol_version == "auto" else protocol_version
    if only is not None and only not in versions.SUPPORTED:
        raise ConfigError(f"There are no rules for {only!r}. Use one of {', '.join(versions.SUPPORTED)}.")
    for name in ignore:
        if name not in NAMES:
            hint = suggestion(name, NAMES) or f" The rules are {', '.join(sorted(NAMES))}."
            raise ConfigError(f"There is no rule {name!r} to ignore.{hint}")
    settings = ClientSettings(timeout=timeout, connect_timeout=connect_timeout, on_message=on_message)
    engine_loop = EngineLoop(describe(server)[0], blocking=True)

    async def work() -> Report:
        context = ClientContext(server, settings, engine_loop)
        try:
            return await CheckRun(context, only, ignore, strict=strict).run()
        finally:
            await context.finish_handlers(timeout)
            await context.close_authorizers()
            await context.end_tasks()
            await context.shared_pool.aclose()
            engine_loop.stop()

    try:
        return engine_loop.run(work())
    finally:
        engine_loop.join()
