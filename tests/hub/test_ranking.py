"""The ranking of tools for a query."""

import asyncio
import csv
import json
import random
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpdial import ConfigError, McpError
from mcpdial._runtime import EngineLoop
from mcpdial.hub import search as module
from mcpdial.hub.ranking import terms_of
from mcpdial.hub.search import ToolSearch
from tests.support.scripted import tool

METATOOL = Path(__file__).parents[3] / "shared" / "search"
NESTED = {
    "properties": {"to": {"items": {"properties": {"zipCode": {"description": "Postal area", "enum": ["rural"]}}}}}
}
TOOLS = [
    tool("listPullRequests", description="Shows what is open on GitHub."),
    tool("fs__read_file", description="Gives the contents."),
    tool("fs__read_file_or_file", description="Read file, read file: fs."),
    tool("ship", inputSchema=NESTED),
    tool("titled", annotations={"title": "Calendar"}),
    tool("fr", description="Crée un événement à l'école"),
    tool("de", description="Straße suchen"),
    tool("zh", description="查询城市的天气预报"),
    tool("ja", description="ファイルを削除します"),
    tool("ko", description="이메일을 보냅니다"),
    tool("ru", description="Показывает погоду в городе"),
    tool("el", description="Αναζήτηση βιβλίων"),
    tool("ar", description="حذف الملف"),
    tool("hi", description="मौसम की जानकारी"),
    tool("th", description="ค้นหาร้านอาหาร"),
]


def frames(*lists):
    return tuple(json.dumps(each).encode() for each in lists)


def run(search, lists, *queries, limit=5, accepts=None):
    async def main():
        loop = EngineLoop("test", blocking=False)
        try:
            found = await asyncio.gather(*(search.search(loop, lists, query, limit, accepts) for query in queries))
        finally:
            loop.stop()
        return [[each["name"] for each in tools] for tools in found]

    return asyncio.run(main())


@pytest.mark.parametrize(
    ("query", "first"),
    [
        ("pull request", "listPullRequests"),
        ("github", "listPullRequests"),
        ("Could you show me the contents?", "fs__read_file"),
        ("fs__read_file", "fs__read_file"),
        ("zip code", "ship"),
        ("postal", "ship"),
        ("rural", "ship"),
        ("calendars", "titled"),
        ("evenement", "fr"),
        ("E\u0301COLE", "fr"),
        ("strasse", "de"),
        ("北京明天的天气", "zh"),
        ("ﾌｧｲﾙ", "ja"),
        ("削除したい", "ja"),
        ("이메일", "ko"),
        ("ПОГОДА", "ru"),
        ("αναζητηση", "el"),
        ("مَلَف", "ar"),
        ("आज का मौसम", "hi"),
        ("อาหาร", "th"),
        ('NOT "ship* OR n:(', "ship"),
    ],
)
def test_the_right_tool_comes_first(query, first):
    assert run(ToolSearch(), frames(TOOLS), query)[0][0] == first


@given(st.text())
def test_any_text_is_a_query_and_finds_itself(text):
    [found] = run(ToolSearch(), frames([tool("t", description=text)]), text)
    assert found == ["t"] * bool(terms_of(text))


def test_nothing_is_found_without_a_match():
    assert run(ToolSearch(), frames(TOOLS), "", "?!", "zebra", "\ud800") == [[]] * 4
    assert run(ToolSearch(lambda texts: 1 / 0), frames([]), "file") == [[]]


@pytest.mark.parametrize(("query", "limit"), [(None, 5), ("a", 0), ("a", 1.5), ("a", True)])
def test_a_wrong_query_or_limit_is_refused(query, limit):
    with pytest.raises(ConfigError, match=r"query|limit"):
        run(ToolSearch(), frames(TOOLS), query, limit=limit)


def test_among_many_tools_common_words_and_filters_still_find_theirs():
    many = frames([tool(f"t{n}", description="List the " + ("comets" if n == 700 else "items")) for n in range(900)])
    search = ToolSearch()
    assert run(search, many, "list comets", "items", limit=2) == [["t700", "t0"], ["t0", "t1"]]
    assert run(search, many, "list comets", "t700", accepts=lambda each: each["name"] == "t899") == [["t899"], []]


def test_indexes_are_kept_apart_and_within_a_limit(monkeypatch):
    monkeypatch.setattr(module, "MAX_INDEXES", 2)
    search = ToolSearch()
    for name in ("ann", "bob", "cy", "ann"):
        assert run(search, frames([tool(name)], [tool("shared")]), "ann bob cy") == [[name]]
    assert len(search._indexes) == 2


def test_the_limit_holds_while_embedding_fails(monkeypatch):
    monkeypatch.setattr(module, "MAX_INDEXES", 2)
    search = ToolSearch(lambda texts: 1 / 0)
    for name in ("ann", "bob", "cy"):
        with pytest.raises(ZeroDivisionError):
            run(search, frames([tool(name)]), name)
    assert len(search._indexes) == 2


class Embedder:
    """Texts that end in the same number mean the same."""

    def __init__(self):
        self.texts = []

    def __call__(self, texts):
        self.texts += texts
        randoms = (random.Random(int("".join(filter(str.isdigit, text.split()[-1])))) for text in texts)
        return [[5 + each.gauss(0, 1) for _ in range(64)] for each in randoms]


def test_meaning_finds_what_words_do_not_and_each_tool_is_embedded_once():
    search, tools = ToolSearch(embed := Embedder()), [tool(f"t{n}", description=f"a{n}") for n in range(400)]
    assert run(search, frames(tools), "b7", "b399", limit=1) == [["t7"], ["t399"]]
    assert run(search, frames(tools, [tool("new", description="a1000")]), "b1000", limit=1) == [["new"]]
    assert len(embed.texts) == 401 + 3
    assert run(search, frames(tools), "b7", accepts=lambda each: each["name"] == "t8") == [["t8"]]


def test_words_decide_where_meanings_are_equal():
    async def embed(texts):
        return [[1, 0]] * len(texts)

    assert run(ToolSearch(embed), frames(TOOLS), "postal", limit=1) == [["ship"]]


@pytest.mark.parametrize(
    "embed",
    [
        lambda texts: None,
        lambda texts: [[1.0]],
        lambda texts: texts,
        lambda texts: [[]] * len(texts),
        lambda texts: [[float("nan")]] * len(texts),
        lambda texts: [[1.0] * len(texts)] * len(texts),
    ],
)
def test_wrong_vectors_are_refused(embed):
    with pytest.raises(ConfigError, match="embed must return"):
        run(ToolSearch(embed), frames(TOOLS), "file")


def test_embedding_has_a_deadline(monkeypatch):
    monkeypatch.setattr(module, "EMBED_TIMEOUT", 0.05)
    with pytest.raises(McpError, match="no answer"):
        run(ToolSearch(lambda texts: asyncio.sleep(60)), frames(TOOLS), "file")


@pytest.mark.skipif(not METATOOL.exists(), reason="MetaTool's queries are not in ../shared/search")
def test_the_quality_on_metatool():
    tools = [tool(name, description=text) for name, text in json.loads((METATOOL / "tools.json").read_bytes()).items()]
    with (METATOOL / "queries.csv").open(encoding="utf-8", newline="") as file:
        queries, right = zip(*list(csv.reader(file))[1:], strict=True)
    pairs = list(zip(run(ToolSearch(), frames(tools), *queries), right, strict=True))
    assert sum(found[:1] == [name] for found, name in pairs) >= 0.4 * len(pairs)
    assert sum(name in found for found, name in pairs) >= 0.6 * len(pairs)
