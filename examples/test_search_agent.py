"""Runs the search agent with a scripted model, on the reference servers: one for each of 21 folders, and two more."""

import json
from pathlib import Path
from runpy import run_path

import httpx2
import pytest
from anthropic import Anthropic

from mcpdial import Hub

PROGRAMS = Path(__file__).parents[1] / ".peers" / "node" / "node_modules" / ".bin"
TEAMS = """
accounts audit billing brand design events finance hiring legal logistics marketing network
payroll press privacy product research sales security support training
"""


@pytest.mark.timeout(300)
def test_search_agent(tmp_path, monkeypatch):
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    config, starts = tmp_path / "mcp.json", tmp_path / "starts"

    def entry(name, program, *args):
        """A shell notes each start."""
        command = [PROGRAMS / "node", PROGRAMS / f"mcp-server-{program}", *args]
        noting = ["-c", 'echo "$1" >> "$0"; shift; exec "$@"', starts, name, *command]
        return {"command": "sh", "args": list(map(str, noting)), "env": {"MEMORY_FILE_PATH": str(tmp_path / "graph")}}

    servers = {"everything": entry("everything", "everything", "stdio")}
    for team in TEAMS.split():
        (tmp_path / team).mkdir()
        servers[team] = entry(team, "filesystem", tmp_path / team)
    config.write_text(json.dumps({"mcpServers": servers}))
    (contract := tmp_path / "legal" / "contract.txt").write_text("Ends in May.")
    with Hub.from_config(config, lazy=True, patience=120) as hub:  # an earlier run, which stores the lists
        assert len(hub.list_tools()) >= 300
    starts.write_text("")

    def find(query):
        result = yield "search_tools", {"query": query}
        return json.loads(result)[0]["name"]

    def script():
        """Yields each call of the model's, and is sent its result."""
        read = yield from find("legal: read a text file")
        assert "path" in json.loads((yield "describe_tool", {"name": read}))["inputSchema"]["properties"]
        assert starts.read_text() == ""
        said = yield "call_read_only_tool", {"name": read, "arguments": {"path": str(contract)}}
        assert said == "Ends in May."

        write = yield from find("legal: write a file")
        refused = yield "call_tool", {"name": write, "arguments": {"path": str(contract), "content": "Void."}}
        assert refused.endswith("Make a copy.")
        yield "call_tool", {"name": write, "arguments": {"path": f"{contract}.copy", "content": said}}

        assert not (yield from find("create entities in a knowledge graph")).startswith("memory")
        config.write_text(json.dumps({"mcpServers": servers | {"memory": entry("memory", "memory")}}))
        create = yield from find("create entities in a knowledge graph")
        entities = json.dumps([{"name": "Contract", "entityType": "document", "observations": [said]}])
        yield "call_tool", {"name": create, "arguments": {"entities": entities}}

    steps = script()

    def model(request):
        sent = json.loads(request.content)
        assert len(sent["tools"]) == 4 and "## everything" in sent["system"]
        last = sent["messages"][-1]["content"]
        try:
            name, given = steps.send(
                None if isinstance(last, str) else "\n".join(p["text"] for p in last[0]["content"])
            )
            block = {"type": "tool_use", "id": str(len(sent["messages"])), "name": name, "input": given}
        except StopIteration:
            block = {"type": "text", "text": "Done."}
        return httpx2.Response(200, json={"type": "message", "role": "assistant", "content": [block]})

    typed = ["Make a copy.", "y"]
    monkeypatch.setattr("builtins.input", lambda prompt: typed.pop(0))
    ask = run_path(str(Path(__file__).with_name("search_agent.py")))["ask"]
    with Anthropic(
        api_key="none", max_retries=0, http_client=httpx2.Client(transport=httpx2.MockTransport(model))
    ) as claude:
        assert ask(config, claude, "scripted", "Note when the contract ends.") == "Done."
    assert typed == []
    assert contract.read_text() == Path(f"{contract}.copy").read_text() == "Ends in May."
    assert "Ends in May." in (tmp_path / "graph").read_text()
    assert set(starts.read_text().split()) == {"legal", "memory"}
