"""The bounds on what callers can make a server hold or wait for."""

from dataclasses import dataclass, fields

from ..errors import ConfigError


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Sizes are in bytes, and times in seconds. docs/server/limits.md says what happens past each."""

    message_size: int = 32 << 20
    uploads: int = 128 << 20
    """Of the HTTP bodies that are still arriving. There is always room for one of `message_size`."""
    uploads_per_caller: int = 64 << 20
    queued_output: int = 8 << 20
    """For each stream, of what its reader has not taken."""
    calls: int = 4000
    calls_per_caller: int = 1000
    large_requests: int = 1 << 30
    """Of the requests over 16 KiB that are under way. There is always room for one of `message_size`."""
    large_requests_per_caller: int = 512 << 20
    threads: int = 64
    threads_per_caller: int = 32
    streams: int = 20_000
    """Subscriptions, and the open GET streams of legacy sessions."""
    streams_per_caller: int = 10_000
    sessions: int = 100_000
    sessions_per_caller: int = 50_000
    session_state: int = 128 << 20
    """Of the subscriptions and log levels of legacy HTTP sessions that have set any here, also in a shared store."""
    session_state_per_caller: int = 64 << 20
    suspended_calls: int = 10_000
    suspended_calls_per_caller: int = 2500
    tasks: int = 10_000
    tasks_per_caller: int = 1000
    task_results: int = 512 << 20
    """Of the results that are being kept, of the tasks that ran here."""
    task_results_per_caller: int = 128 << 20
    call_time: float = 600
    """For one function, apart from its waits for answers."""
    answer_time: float = 600
    task_time: float = 86400
    """For a task, with its waits for answers."""
    task_keep_time: float = 3600
    auth_time: float = 20
    store_time: float = 3
    replica_time: float = 15
    """After which a silent replica counts as dead."""
    transfer_time: float = 60
    """For a request to arrive, and for a reader to take a piece of its stream."""
    session_idle_time: float = 3600
    session_time: float = 7 * 86400
    """For which a replica that does not know a session takes its id."""
    keep_alive: float = 15
    shutdown_time: float = 10

    def __post_init__(self) -> None:
        for field in fields(self):
            value, is_whole = getattr(self, field.name), field.type is int
            if not (isinstance(value, int if is_whole else int | float) and value > 0):
                kind = "whole number" if is_whole else "number"
                raise ConfigError(f"The limit {field.name} must be a positive {kind}, not {value!r}.")
