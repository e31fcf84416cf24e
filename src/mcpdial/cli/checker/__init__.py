"""Tells a server's author what a strict client will trip on. It never calls a tool.

`survey` finds the versions that work and runs the `rules` on a `subject`, which talks through a `dialog`.
"""

from collections.abc import Callable

from ..._bridge import Home
from ..._session.options import Settings
from ..._session.scope import Scope
from ..._wire import versions
from ...errors import ConfigError
from ...transports.targets import Http, Stdio, as_target, describe
from ...types import WireMessage
from .report import Finding, Outcome, Report
from .survey import Survey

__all__ = ["Finding", "Outcome", "Report", "check"]


def check(
    target: Stdio | Http | str,
    *,
    timeout: float = 10,
    connect_timeout: float = 120,
    protocol_version: str | None = None,
    on_message: Callable[[WireMessage], object] | None = None,
) -> Report:
    """Check the newest version that works in each era, or `protocol_version` alone.

    `timeout` is the longest wait for one answer, and `connect_timeout` for the first. `on_message` is as a
    client's. A server that cannot be reached, wants a login or has no version to check raises a client's error.
    """
    server = as_target(target)
    if not isinstance(server, Stdio | Http):
        raise ConfigError("Only a Stdio or Http target can be checked.")
    only = None if protocol_version == "auto" else protocol_version
    if only is not None and only not in versions.SUPPORTED:
        raise ConfigError(f"There are no rules for {only!r}. Use one of {', '.join(versions.SUPPORTED)}.")
    settings = Settings(timeout=timeout, connect_timeout=connect_timeout, on_message=on_message)
    home = Home(describe(server)[0], blocking=True)

    async def work() -> Report:
        scope = Scope(server, settings, home)
        try:
            return await Survey(scope, only).run()
        finally:
            await scope.finish_notes(timeout)
            await scope.close_authorizers()
            await scope.end_tasks()
            home.retire()

    try:
        return home.run(work())
    finally:
        home.join()
