"""Measures the search of tools and what a toolbox adds to a call, and prints Markdown rows.

The tools and queries are those of the MetaTool benchmark (Huang et al., MIT licence), in ../shared/search. With
`--embed` it also searches by meaning, which needs onnxruntime, tokenizers 1 and huggingface_hub, and downloads a model.
"""

import asyncio
import csv
import json
import random
import statistics
import sys
from contextlib import asynccontextmanager
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

from mcpdial import AsyncHub, AsyncToolbox, Stdio

from .hub import median, row

DATA = Path(__file__).parents[2] / "shared" / "search"
MODEL = "Xenova/all-MiniLM-L6-v2"
# A legacy server that announces its changes. It is given its tools, and the result of each, in a file.
SERVER = """
import json, sys
tools, results = json.load(open(sys.argv[1]))
answers = {name: json.dumps(result) for name, result in results.items()}
answers["tools/list"] = json.dumps({"tools": tools})
answers["initialize"] = json.dumps({
    "protocolVersion": "2025-11-25", "capabilities": {"tools": {"listChanged": True}},
    "serverInfo": {"name": "bench", "version": "1"}})
for message in map(json.loads, sys.stdin):
    if "id" in message:
        answer = answers.get(message.get("params", {}).get("name", message["method"]))
        member = '"result":' + answer if answer else '"error":{"code":-32601,"message":"No such method"}'
        print('{"jsonrpc":"2.0","id":%s,%s}' % (json.dumps(message["id"]), member), flush=True)
"""


@asynccontextmanager
async def hub_of(tools, results=None, servers=1, **options):
    with TemporaryDirectory() as folder:
        targets = {}
        for n in range(servers):
            (path := Path(folder, str(n))).write_text(json.dumps([tools[n::servers], results or {}]))
            targets[f"s{n}"] = Stdio(sys.executable, "-S", "-c", SERVER, str(path))
        async with AsyncHub(targets, **options) as hub:
            yield hub


def tool(name, description="", **properties):
    return {"name": name, "description": description, "inputSchema": {"type": "object", "properties": properties}}


def load_model():
    import numpy
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer, Truncation

    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.padding, tokenizer.truncation = None, Truncation(max_length=256)
    encode, session = (
        tokenizer.compile().encode,
        onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx")),
    )

    @cache
    def embed_one(text):
        ids = numpy.array([encode(text).ids], dtype=numpy.int64)
        inputs = {"input_ids": ids, "attention_mask": numpy.ones_like(ids), "token_type_ids": numpy.zeros_like(ids)}
        return session.run(None, inputs)[0][0].mean(axis=0)

    return lambda texts: list(map(embed_one, texts))


async def quality(title, described, queries, embed):
    first = among = 0
    async with hub_of([tool(*pair) for pair in described.items()], embed=embed) as hub:
        for query, right in queries:
            found = [each.own_name for each in await hub.search_tools(query, limit=5)]
            first, among = first + (found[:1] == [right]), among + (right in found)
    print(f"| {title} | {first / len(queries):.1%} | {among / len(queries):.1%} |", flush=True)


async def search_time(title, described, queries, embed):
    """MetaTool's tools many times over, each with another's description for a parameter."""
    texts, pick = list(described.values()), random.Random(0).choice
    tools = [
        tool(f"{name}_{n}", text, q={"type": "string", "description": pick(texts)})
        for n in range(26)
        for name, text in described.items()
    ]
    async with hub_of(tools[:5000], servers=10, embed=embed) as hub:
        if embed is None:
            row("5,000 tools: the first search, which makes the index", await median(partial(hub.search_tools, "a"), 1))
        else:
            await hub.search_tools("a")
        times = [await median(partial(hub.search_tools, query), 1) for query, _ in queries]
    row(f"5,000 tools: a search {title}, median", statistics.median(times))
    row("The same, 95th percentile", statistics.quantiles(times, n=20)[-1])


async def toolbox_time():
    rows = {"rows": [{"id": n, "name": f"Customer {n}", "balance": n * 1.5} for n in range(10_000)]}
    cases = {
        "A small result": ("5", None, 300),
        "4 MB of text": ("A line of a long file, as a tool reads it.\n" * 100_000, None, 3),
        "10,000 rows, as text and as data": (json.dumps(rows), rows, 3),
    }
    results = {
        f"t{n}": {"content": [{"type": "text", "text": text}]} | ({"structuredContent": data} if data else {})
        for n, (text, data, _) in enumerate(cases.values())
    }
    print("\n| One call | `hub.call_tool` | Toolbox | With `approve` and `search` |\n| --- | --- | --- | --- |")
    async with hub_of([tool(name, n={"type": "integer"}) for name in results], results) as hub:
        plain = AsyncToolbox(hub, "anthropic")
        full = AsyncToolbox(hub, "anthropic", search=True, approve=lambda call: True)
        for name, (title, (*_, rounds)) in zip((f"s0__{each}" for each in results), cases.items(), strict=True):
            use = {"type": "tool_use", "id": "1", "name": name, "input": {"n": 1}}
            wrapped = use | {"name": "call_tool", "input": {"name": name, "arguments": {"n": 1}}}
            ways = [partial(hub.call_tool, name, {"n": 1}), partial(plain.run, [use]), partial(full.run, [wrapped])]
            for way in ways[1:]:
                assert not (await way())[0]["content"][0]["is_error"]
            turns = [[await median(way, rounds) for way in ways] for _ in range(9)]  # so that noise falls on all
            cells = (f"{statistics.median(times) * 1e3:.3g} ms" for times in zip(*turns, strict=True))
            print(f"| {title} | {' | '.join(cells)} |", flush=True)


async def main():
    if DATA.exists():
        described = json.loads((DATA / "tools.json").read_bytes())
        with (DATA / "queries.csv").open(encoding="utf-8", newline="") as file:
            queries = list(csv.reader(file))[1:]
        kinds = {"by words": None} | ({"with `embed`": load_model()} if "--embed" in sys.argv else {})
        print("| Search | Right tool first | Among the first five |\n| --- | --- | --- |")
        for title, embed in kinds.items():
            await quality(title.capitalize(), described, queries, embed)
        # The model remembers the queries' vectors, so its own time is not in these.
        print("\n| Search workload | Time |\n| --- | --- |")
        for title, embed in kinds.items():
            await search_time(title, described, queries, embed)
    else:
        print("The search is not measured, because MetaTool's data is not in ../shared/search.")
    await toolbox_time()


if __name__ == "__main__":
    asyncio.run(main())
