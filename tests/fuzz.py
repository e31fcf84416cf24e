"""Fuzzes the line, event-stream and envelope parsers, and a server's request path, with atheris: `make fuzz`.

An input that breaks one is saved as crash-<parser>-<hash>. Make it an example in tests/wire or tests/server.
"""

import argparse
import asyncio
import json
import subprocess
import sys
import tempfile
from pathlib import Path

# Whole inputs to start from, and so also the words to splice.
SEEDS = {
    "lines": [b"one\ntwo\r\n\nthree", b"x" * 1500 + b"\nshort\n"],
    "sse": [b"\xef\xbb\xbfevent: message\r\nid: 7\rretry: 250\ndata: one\ndata\ndata:two\n\n: beat\n\n"],
    "envelope": [
        b'{"jsonrpc":"2.0","id":7,"result":{"nextCursor":"\\ud83d","a":[1.5e3,null,true,"\\ud83d\\ude00"]}}',
        b'{"error":{"code":-32601,"message":"no"},"id":"7","jsonrpc":"2.0"}',
        b'[{"jsonrpc":"2.0","id":1.0,"method":"ping","params":{}}]',
        b'\xef\xbb\xbf{"result":NaN,"jsonrpc":"2.0","id":7}',
        b"[" * 200 + b"]" * 200,
    ],
    "requests": [],  # added once the server is instrumented
}
# The first bytes of an input choose the limit and the sizes of the chunks.
HEAD = 8


def fuzz(parser, seconds):
    import atheris

    with atheris.instrument_imports(include=["mcpdial._wire", "mcpdial.server"]):
        import mcpdial.server.http.endpoint  # noqa: F401
        from tests.support import parsers, requests

    SEEDS["requests"] = [json.dumps(each).encode() for each in requests.REQUESTS]
    loop = asyncio.new_event_loop()

    def check(data):
        if parser == "envelope":
            parsers.check_envelope(data[HEAD:])
        elif parser == "requests":
            loop.run_until_complete(requests.check_request(data[HEAD:]))
        elif len(data) >= HEAD:
            check_stream = parsers.check_lines if parser == "lines" else parsers.check_events
            check_stream(data[HEAD:], list(data[2:HEAD]) * 4, 1 + int.from_bytes(data[:2]) % 2048)

    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(SEEDS[parser]):
            Path(corpus, str(number)).write_bytes(bytes(range(1, HEAD + 1)) + seed)
        options = [f"-max_total_time={seconds}", "-max_len=4096", f"-artifact_prefix=crash-{parser}-", "-verbosity=0"]
        atheris.Setup([sys.argv[0], corpus, "-print_final_stats=1", *options], check)
        atheris.Fuzz()


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("parser", nargs="?", choices=SEEDS, help="all of them if left out")
    arguments.add_argument("--seconds", type=int, default=600, help="for each parser")
    chosen = arguments.parse_args()
    if chosen.parser:
        fuzz(chosen.parser, chosen.seconds)
    else:
        for parser in SEEDS:  # libFuzzer runs once in a process
            print(f"Fuzzing {parser} for {chosen.seconds} s", flush=True)
            subprocess.run([sys.executable, "-m", "tests.fuzz", parser, f"--seconds={chosen.seconds}"], check=True)


if __name__ == "__main__":
    main()
