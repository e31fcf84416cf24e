"""What is measured."""

from typing import NamedTuple


class Workload(NamedTuple):
    title: str
    goal: float | None
    transport: str
    """stdio, or one of the server's paths, or "everything" for the real server-everything over stdio."""
    operation: str = "small"
    size: int = 0
    width: int = 1
    runtime: str = "asyncio"
    legacy: bool = False
    tls: bool = False


CORE = [
    Workload("Small call, stdio", 2.5, "stdio"),
    Workload("Small call, stdio, 64 at a time", 10, "stdio", width=64),
    Workload("Small call, HTTP", 3.5, "json"),
    Workload("Small call, HTTP, 64 at a time", 7, "json", width=64),
    Workload("Small call, HTTP, SSE answer", 5, "events"),
    Workload("Listing 500 tools, stdio", 10, "stdio", "list", 500),
    Workload("1,000 validated rows, stdio", 40, "stdio", "rows", 1000),
    Workload("8 MB of text, stdio", 2, "stdio", "text", 8_000_000),
    Workload("8 MB of text, HTTP", 2, "json", "text", 8_000_000),
    Workload("Blocking small call, stdio", 2.5, "stdio", runtime="blocking"),
    Workload("Blocking small call, HTTP", 3.5, "json", runtime="blocking"),
    Workload("trio small call, stdio", 1, "stdio", runtime="trio"),
    Workload("trio small call, HTTP", 2, "json", runtime="trio"),
    Workload("trio, stdio, 64 at a time", 4, "stdio", width=64, runtime="trio"),
    Workload("trio, HTTP, 64 at a time", 4, "json", width=64, runtime="trio"),
    Workload("A real server: server-everything, stdio", None, "everything", "sum"),
]

# Each of these runs through every runtime.
WIDE = [
    Workload("Legacy session, stdio", None, "stdio", legacy=True),
    Workload("Legacy session, HTTP", None, "json", legacy=True),
    Workload("Old SSE", None, "old", legacy=True),
    Workload("TLS", None, "json", tls=True),
    Workload("A round of input, stdio", None, "stdio", "ask"),
    Workload("10,000 progress events, SSE", None, "events", "steps", 10_000),
    Workload("100,000 progress events, stdio", None, "stdio", "steps", 100_000),
    Workload("100,000 log notifications, stdio", None, "stdio", "logs", 100_000),
    Workload("A 5 MB blob, stdio", None, "stdio", "blob", 5_000_000),
    Workload("A 50 MB blob, stdio", None, "stdio", "blob", 50_000_000),
    Workload("A 50 MB blob, HTTP", None, "json", "blob", 50_000_000),
    Workload("10,000 resources in 100 pages, stdio", None, "stdio", "pages", 10_000),
    Workload("200,000 non-ASCII characters, stdio", None, "stdio", "unicode", 200_000),
    Workload("200,000 non-ASCII characters, SSE", None, "events", "unicode", 200_000),
    Workload("10,000 rows of arguments, stdio", None, "stdio", "arguments", 10_000),
    Workload("32 threads or tasks, stdio", None, "stdio", width=32),
    Workload("32 threads or tasks, HTTP", None, "json", width=32),
]
