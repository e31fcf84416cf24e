"""Type checkers see the blocking client's methods, though they are derived."""

import re
import subprocess
import sys

PROGRAM = """
from dataclasses import dataclass
from typing import assert_type
from mcpdial import AsyncClient, CallToolResult, Client, ElicitResult, Event, Tool

@dataclass
class Row:
    id: int

with Client("http://localhost", timeout=5, on_elicitation=lambda params: ElicitResult(action="cancel")) as client:
    assert_type(client.list_tools(fresh=True), list[Tool])
    assert_type(client.call_tool("a", {"b": 1}, timeout=1), CallToolResult)
    assert_type(client.call_tool("a", into=Row), Row)
    assert_type(client.read_resource(uri="a").contents[0].text, str | None)
    assert_type(next(client.listen(tools=True)), Event)
    client.read_resource(5)  # wrong
    client.list_tools(frehs=True)  # wrong
    client.list_tool()  # wrong
Client("http://localhost", timeout="5")  # wrong
ElicitResult(action="maybe")  # wrong

async def main(client: AsyncClient) -> None:
    assert_type(await client.call_tool("a", into=Row), Row)
"""


def test_mypy_finds_the_mistakes_and_nothing_else(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    report = subprocess.run([sys.executable, "-m", "mypy", "--strict", "program.py"], cwd=tmp_path, capture_output=True)
    found = {int(line) for line in re.findall(rb"program\.py:(\d+): error", report.stdout)}
    assert found == {n for n, line in enumerate(PROGRAM.split("\n"), 1) if "# wrong" in line}, report.stdout.decode()
