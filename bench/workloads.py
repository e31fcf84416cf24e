"""What is measured."""

from typing import NamedTuple


class Workload(NamedTuple):
    title: str
    transport: str
    """stdio, or one of the server's paths, or "everything" for the real server-everything over stdio."""
    operation: str = "small"
    size: int = 0
    width: int = 1
    runtime: str = "asyncio"
    legacy: bool = False
    tls: bool = False


CORE = [
    Workload("Small call, stdio", "stdio"),
    Workload("Small call, stdio, 64 at a time", "stdio", width=64),
    Workload("Small call, HTTP", "json"),
    Workload("Small call, HTTP, 64 at a time", "json", width=64),
    Workload("Small call, HTTP, SSE answer", "events"),
    Workload("Listing 500 tools, stdio", "stdio", "list", 500),
    Workload("1,000 validated rows, stdio", "stdio", "rows", 1000),
    Workload("8 MB of text, stdio", "stdio", "text", 8_000_000),
    Workload("8 MB of text, HTTP", "json", "text", 8_000_000),
    Workload("Blocking small call, stdio", "stdio", runtime="blocking"),
    Workload("Blocking small call, HTTP", "json", runtime="blocking"),
    Workload("trio small call, stdio", "stdio", runtime="trio"),
    Workload("trio small call, HTTP", "json", runtime="trio"),
    Workload("trio, stdio, 64 at a time", "stdio", width=64, runtime="trio"),
    Workload("trio, HTTP, 64 at a time", "json", width=64, runtime="trio"),
    Workload("A real server: server-everything, stdio", "everything", "sum"),
]

# Each of these runs through every runtime.
WIDE = [
    Workload("Legacy session, stdio", "stdio", legacy=True),
    Workload("Legacy session, HTTP", "json", legacy=True),
    Workload("Old SSE", "old", legacy=True),
    Workload("TLS", "json", tls=True),
    Workload("A round of input, stdio", "stdio", "ask"),
    Workload("10,000 progress events, SSE", "events", "steps", 10_000),
    Workload("100,000 progress events, stdio", "stdio", "steps", 100_000),
    Workload("100,000 log notifications, stdio", "stdio", "logs", 100_000),
    Workload("A 5 MB blob, stdio", "stdio", "blob", 5_000_000),
    Workload("A 50 MB blob, stdio", "stdio", "blob", 50_000_000),
    Workload("A 50 MB blob, HTTP", "json", "blob", 50_000_000),
    Workload("10,000 resources in 100 pages, stdio", "stdio", "pages", 10_000),
    Workload("8 MB of text with curly quotes, stdio", "stdio", "prose", 8_000_000),
    Workload("200,000 non-ASCII characters, stdio", "stdio", "unicode", 200_000),
    Workload("200,000 non-ASCII characters, SSE", "events", "unicode", 200_000),
    Workload("10,000 rows of arguments, stdio", "stdio", "arguments", 10_000),
    Workload("32 threads or tasks, stdio", "stdio", width=32),
    Workload("32 threads or tasks, HTTP", "json", width=32),
]
