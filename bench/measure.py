"""Starts the server and the clients, and lets the clients take turns, so that the machine's noise falls on them all."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests import peers

HERE = Path(__file__).parent
SERVER = [sys.executable, "-S", str(HERE / "server.py")]
PYTHONS = {"mcpdial": sys.executable, "mcp": peers.program("mcp2"), "fastmcp": peers.program("fastmcp")}
WORKERS = {name: [python, HERE / "worker.py", name] for name, python in PYTHONS.items()}
WORKERS["typescript"] = [*peers.NODE, HERE / "worker.mjs", peers.INSTALLED / "node"]


@contextlib.contextmanager
def running(command, **options):
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, bufsize=1, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextlib.contextmanager
def served(workload):
    """The target, and the environment that its clients need."""
    flags = ["--tools", str(workload.size)] if workload.operation in ("list", "pages") else []
    flags += ["--legacy"] if workload.legacy else []
    if workload.transport == "everything":
        yield ["sh", "-c", 'exec "$@" 2>/dev/null', "sh", *peers.node_program("server-everything"), "stdio"], None
    elif workload.transport == "stdio":
        yield [*SERVER, "stdio", *flags], None
    else:
        with tempfile.TemporaryDirectory() as folder:
            env = None
            if workload.tls:
                import trustme

                authority = trustme.CA()
                authority.cert_pem.write_to_path(f"{folder}/ca.pem")
                authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(f"{folder}/server.pem")
                flags, env = (
                    [*flags, "--tls", f"{folder}/server.pem"],
                    os.environ | {"SSL_CERT_FILE": f"{folder}/ca.pem"},
                )
            with running([*SERVER, "http", *flags]) as server:
                scheme = "https" if workload.tls else "http"
                yield f"{scheme}://127.0.0.1:{int(server.stdout.readline())}/{workload.transport}", env


def per_operation(workload, clients, rounds):
    """Each client's median time over the rounds."""
    times = {name: [] for name in clients}
    with served(workload) as (target, env), contextlib.ExitStack() as stack:
        workers = {name: stack.enter_context(running(WORKERS[name], env=env)) for name in clients}
        for _ in range(rounds):
            for name, worker in workers.items():
                print(json.dumps(workload._asdict() | {"target": target}), file=worker.stdin)
                times[name].append(float(worker.stdout.readline()))
    return {name: statistics.median(each) for name, each in times.items()}


def whole_program(workload, clients, rounds):
    """Each client's median time from start to exit, peak memory, and the part of that peak which the call added."""
    runs = {name: [] for name in clients}
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # or a checkout would be compiled anew each time
    with served(workload) as (target, _):
        arguments = [workload.operation, str(workload.size), *([target] if isinstance(target, str) else target)]
        for _ in range(rounds):
            for name in clients:
                start = time.perf_counter()
                printed = subprocess.check_output([PYTHONS[name], HERE / "once.py", name, *arguments], env=env)
                before, after = map(int, printed.split())
                runs[name].append((time.perf_counter() - start, after, after - before))
    return [{name: statistics.median(run[n] for run in each) for name, each in runs.items()} for n in range(3)]
