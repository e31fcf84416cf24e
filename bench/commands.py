"""Times the command line beside fastmcp's, and on large results. Prints Markdown rows.

python -m bench.commands [--rounds N]
"""

import argparse
import json
import os
import random
import resource
import shlex
import statistics
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from time import perf_counter

MCPDIAL = str(Path(sys.executable).with_name("mcpdial"))
FASTMCP = str(Path(__file__).parents[1] / ".peers" / "fastmcp" / "bin" / "fastmcp")
SERVER = shlex.join([sys.executable, "-S", str(Path(__file__).with_name("server.py")), "stdio"])
BLOB_SIZE = 50_000_000


def timed(command, is_right, environment, on_terminal=False):
    """Seconds from start to exit."""
    reader, writer = os.openpty() if on_terminal else os.pipe()
    chunks, start = [], perf_counter()
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=writer, stderr=subprocess.PIPE, env=environment
    ) as process:
        os.close(writer)
        with suppress(OSError):  # how a terminal ends
            while chunk := os.read(reader, 1 << 20):
                chunks.append(chunk)
        said = process.stderr.read()
    seconds, output = perf_counter() - start, b"".join(chunks)
    os.close(reader)
    if process.returncode or not is_right(output):
        sys.exit(f"{shlex.join(command)} exited with {process.returncode}, and printed {output[:500] + said!r}")
    return seconds


def medians(runs, rounds):
    """In ms. The runs take turns, so that a busy machine slows them alike. The first round only warms up."""
    times = [[timed(*run) for run in runs] for _ in range(rounds + 1)]
    return [statistics.median(column) * 1000 for column in zip(*times[1:], strict=True)]


def gather(environment, rounds):
    print("| Command | mcpdial, ms | fastmcp, ms | Ratio |\n| --- | --- | --- | --- |")
    cases = {
        "`--help`": (["--help"], ["--help"], lambda output: b"Usage:" in output and b"call" in output),
        "`call` on a quick stdio server": (
            ["call", f"stdio:{SERVER}", "double", "n=2"],
            ["call", "--command", SERVER, "--target", "double", "--input-json", '{"n": 2}'],
            lambda output: output.strip() == b"4",
        ),
    }
    for label, (ours, theirs, is_right) in cases.items():
        runs = [([MCPDIAL, *ours], is_right, environment), ([FASTMCP, *theirs], is_right, environment)]
        own, other = medians(runs, rounds)
        print(f"| {label} | {own:,.0f} | {other:,.0f} | {own / other:.3f} |", flush=True)


def large(environment, rounds):
    blob = random.Random(0).randbytes(BLOB_SIZE)
    cases = {
        "`list` of 5,000 tools": (
            ["list", f"stdio:{SERVER} --tools 5000"],
            lambda output: output.count(b"search_") == 4997,
        ),
        "`call` with 20 MB of text": (
            ["call", f"stdio:{SERVER}", "make", "text:=20000000"],
            lambda output: len(output.replace(b"\r\n", b"\n")) in (20_000_000, 20_000_001),
        ),
        "`call` with 100,000 structured rows": (
            ["call", f"stdio:{SERVER}", "rows", "rows=100000"],
            lambda output: len(json.loads(output)["rows"]) == 100_000,
        ),
        "`read` of a 50 MB blob, which a terminal does not show": (
            ["read", f"stdio:{SERVER}", f"bench://blob/{BLOB_SIZE}"],
            lambda output: output == blob or f"{BLOB_SIZE:,} bytes".encode() in output[:100],
        ),
    }
    print("\n| Command | Piped, ms | On a terminal, ms |\n| --- | --- | --- |")
    for label, (words, is_right) in cases.items():
        piped, shown = medians([([MCPDIAL, *words], is_right, environment, each) for each in (False, True)], rounds)
        print(f"| {label} | {piped:,.0f} | {shown:,.0f} |", flush=True)


def daily(environment, rounds):
    """Each run gets the same home, so only the round that warms up starts the servers for `search`."""
    home = Path(environment["HOME"])
    words = shlex.split(SERVER)
    servers = {f"s{n}": {"command": words[0], "args": [*words[1:], "--tools", str(100 + n)]} for n in range(10)}
    (home / "servers.json").write_text(json.dumps({"mcpServers": servers}))
    (home / "script").write_text("call double n=2\n" * 1000)
    big, saved = f"stdio:{SERVER} --tools 5000", str(home / "saved.json")
    subprocess.run([MCPDIAL, "diff", big, saved, "--save"], env=environment, check=True, capture_output=True)
    shell = shlex.join([MCPDIAL, "shell", f"stdio:{SERVER}"]) + ' < "$HOME/script"'
    cases = {
        "`--help`": ([MCPDIAL, "--help"], lambda output: b"Usage:" in output),
        "`search` of 10 servers with 1,045 tools, after the first": (
            [MCPDIAL, "search", "double", "--config", str(home / "servers.json")],
            lambda output: output.count(b" double(") == 10,
        ),
        "`shell` with 1,000 calls": (["sh", "-c", shell], lambda output: output == b"4\n" * 1000),
        "`diff` of 5,000 tools": ([MCPDIAL, "diff", big, saved], lambda output: output == b"No changes.\n"),
    }
    print("\n| Command | ms |\n| --- | --- |")
    for label, took in zip(cases, medians([(*each, environment) for each in cases.values()], rounds), strict=True):
        print(f"| {label} | {took:,.0f} |", flush=True)


def started(environment, rounds):
    """Only the command's own CPU is counted. The background process and the server show in the elapsed time."""
    server = f"stdio:{SERVER} --tools 25"
    cases = {"`--help`": ([MCPDIAL, "--help"], lambda output: b"Usage:" in output)}
    for name, label in {"alias": "a started command line", "named": "a started server from a file"}.items():
        cases[f"`call` on {label}"] = [MCPDIAL, "call", name, "double", "n=2"], lambda output: output.strip() == b"4"

    def run(*command):
        subprocess.run(command, env=environment, check=True, capture_output=True)

    def both(case):
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        elapsed, after = timed(*case, environment), resource.getrusage(resource.RUSAGE_CHILDREN)
        return elapsed, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    try:
        run(MCPDIAL, "add", "named", server)
        run(MCPDIAL, "start", "named")
        run(MCPDIAL, "start", server, "--as", "alias")
        times = [[both(case) for case in cases.values()] for _ in range(rounds + 1)][1:]
    finally:
        for name in ("named", "alias"):
            run(MCPDIAL, "stop", name)
    print("\n| Command | Elapsed, ms | Ratio | CPU, ms | Ratio |\n| --- | --- | --- | --- | --- |")
    for number, label in enumerate(cases):
        cells = []
        for kind in (0, 1):
            own, base = (statistics.median(row[each][kind] for row in times) for each in (number, 0))
            cells += [f"{own * 1000:,.0f}", f"{own / base:.2f}"]
        print(f"| {label} | {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--rounds", type=int, default=9)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as folder:
        environment = {"PATH": os.environ["PATH"], "HOME": folder, "LANG": "C.UTF-8", "TERM": "xterm", "COLUMNS": "80"}
        environment["FASTMCP_CHECK_FOR_UPDATES"] = "off"
        gather(environment, rounds)
        daily(environment, max(1, rounds // 3))
        started(environment, 3 * rounds)
        large(environment, max(1, rounds // 3))


if __name__ == "__main__":
    main()
