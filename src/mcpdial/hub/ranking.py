"""Ranks tools for a query: by BM25 in SQLite's FTS5, and by meaning too if there are vectors."""

import asyncio
import math
import re
import unicodedata
import weakref
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, TypeAlias

from .._wire.codec import Json, decode, plain
from .values import OWN_NAME

Accepts: TypeAlias = Callable[[Json], bool]
Vector: TypeAlias = "array[float]"

MAX_FIELD, MAX_EMBEDDED = 10_000, 2000  # characters
# How many tools each ranking puts forward, and how many are scored by their words at most, unless one word has more.
CANDIDATES, MAX_SCORED = 50, 500
MEANING_WEIGHT = 0.75

_STOP_WORDS = frozenset(
    """
    a about also am an and any are as at be been being but by can could did do does for from had has have he her here
    him his how i if in into is it its just m may me might must my of on or our please s shall she should so some such t
    than that the their them then there these they this those to us very was we were what when where which who whom why
    will with would you your
    """.split()  # noqa: SIM905
)
# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul, in which spaces do not mark off words.
_UNSPACED = "\u0e01-\u0eff\u1000-\u109f\u1780-\u17d3\u3041-\u30ff\u3400-\u9fff\uac00-\ud7a3\U00020000-\U0003134f"
# `\w` lacks the vowel signs of Indic scripts.
_WORD = re.compile(rf"([{_UNSPACED}]+)|((?:[^\W_{_UNSPACED}]|[\u0900-\u0963\u0970-\u0dff])+)")
_ASCII_WORD = re.compile("[a-z0-9]+")
_ACCENT = re.compile("[\u0300-\u036f\u0591-\u05bd\u05bf-\u05c7\u064b-\u065f]")
_CAMEL_CASE = re.compile(r"\b[A-Za-z][a-zA-Z0-9]*?(?:[a-z0-9][A-Z]|[A-Z][a-z]{2})[a-zA-Z0-9]*", re.ASCII)
_CAMEL_JOINT = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")


def _spaced(name: str) -> str:
    return _CAMEL_JOINT.sub(" ", name.replace("_", " "))


def terms_of(text: str) -> list[str]:
    """Without case and accents. Porter stems only English, so other scripts are also matched by parts of words."""
    text = " ".join([text, *map(_spaced, _CAMEL_CASE.findall(text.replace("_", " ")))])
    if text.isascii():
        return _ASCII_WORD.findall(text.lower())
    terms = []
    text = unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFKD", text).casefold()))
    for run, word in _WORD.findall(text):
        if run:
            terms += [*run, *(run[at : at + 2] for at in range(len(run) - 1))]
        else:
            terms.append(word)
            if len(word) > 3 and word[0] >= "\u0370":  # past the Latin letters
                terms += [word[at : at + 3] for at in range(len(word) - 2)]
    return terms


def _parameter_texts(schema: Any) -> Iterator[str]:
    """Names, descriptions and choices, at any depth."""
    if isinstance(schema, list):
        for each in schema:
            yield from _parameter_texts(each)
    elif isinstance(schema, dict):
        for key, value in schema.items():
            if key == "properties" and isinstance(value, dict):
                yield from value
                yield from _parameter_texts(list(value.values()))
            elif key in ("description", "const", "enum"):
                yield from (each for each in (value if isinstance(value, list) else [value]) if isinstance(each, str))
            elif isinstance(value, dict | list):
                yield from _parameter_texts(value)


def _fields(tool: Json) -> tuple[str, str, str]:
    """A tool's names, description and parameters."""
    title = tool.get("title") or (tool.get("annotations") or {}).get("title") or ""
    own = tool.get(OWN_NAME, "")
    names = f"{tool['name']} {'' if tool['name'].endswith(own) else own} {title}"
    return names, tool.get("description") or "", " ".join(_parameter_texts(tool.get("inputSchema")))


def embedded_text(tool: Json) -> str:
    names, description, parameters = _fields(tool)
    return f"{' '.join(_spaced(names).split())}: {description} {parameters}"[:MAX_EMBEDDED].strip()


class _WordIndex:
    """Scores rows by the words that they share with a query."""

    def __init__(self, tools: Sequence[Json]) -> None:
        import sqlite3

        self._db = sqlite3.connect(":memory:", check_same_thread=False)  # made in a worker, and then used on the loop
        weakref.finalize(self, self._db.close)
        self._size = len(tools)
        rows = (
            (row, *(" ".join(terms_of(text[:MAX_FIELD])) for text in _fields(tool))) for row, tool in enumerate(tools)
        )
        with self._db as db:
            db.execute("CREATE VIRTUAL TABLE tools USING fts5(n, d, p, content='', tokenize='porter ascii')")
            db.executemany("INSERT INTO tools(rowid, n, d, p) VALUES (?, ?, ?, ?)", rows)
            db.execute("INSERT INTO tools(tools) VALUES ('optimize')")

    def ranked(self, query: str) -> Iterator[tuple[int, float]]:
        """Rows and their scores, best first."""
        terms = list(dict.fromkeys(terms_of(query)))
        terms = [f'"{term}"' for term in [each for each in terms if each not in _STOP_WORDS] or terms]
        if not terms:
            return
        select = "SELECT rowid, -bm25(tools, 2, 1, 0.5) AS score FROM tools WHERE tools MATCH ? {} ORDER BY 2 DESC, 1"
        if self._size <= MAX_SCORED:
            yield from self._db.execute(select.format(""), [" OR ".join(terms)]).fetchall()
            return
        # Scoring is the cost, so the rows with none of the rarer words are scored only if the others do not suffice.
        for test in ("IN", "NOT IN"):
            among = f"AND +rowid {test} (SELECT rowid FROM tools WHERE tools MATCH ?)"
            yield from self._db.execute(select.format(among), [" OR ".join(terms), self._rarer(terms)]).fetchall()

    def _rarer(self, terms: list[str]) -> str:
        count = f"SELECT count(*) FROM (SELECT 1 FROM tools WHERE tools MATCH ? LIMIT {MAX_SCORED + 1})"
        rarer, total = list[str](), 0
        for rows, term in sorted((self._db.execute(count, [term]).fetchone()[0], term) for term in terms):
            if total and total + rows > MAX_SCORED:
                break
            rarer.append(term)
            total += rows
        return " OR ".join(rarer)


class VectorIndex:
    """Finds near vectors quickly without numpy: first by one bit for each dimension, and then exactly."""

    def __init__(self, vectors: list[Vector]) -> None:
        self.vectors = vectors
        sample = vectors[:: len(vectors) // 200 + 1]
        self._center = [sum(column) / len(sample) for column in zip(*sample, strict=True)]
        self._bits = list(map(self._bits_of, vectors))

    def _bits_of(self, vector: Vector) -> int:
        return int("".join(["1" if each > mean else "0" for each, mean in zip(vector, self._center, strict=True)]), 2)

    def roughly_nearest(self, vector: Vector) -> Iterator[int]:
        bits, by_distance = self._bits_of(vector), defaultdict[int, list[int]](list)
        for row, each in enumerate(self._bits):
            by_distance[(bits ^ each).bit_count()].append(row)
        return chain.from_iterable(by_distance[distance] for distance in sorted(by_distance))

    def similarities(self, vector: Vector, rows: Iterable[int]) -> dict[int, float]:
        point = tuple(vector)
        return {row: 1 - math.dist(point, self.vectors[row]) ** 2 / 2 for row in rows}  # the cosine, of unit vectors


class ToolIndex:
    """One user's tools, or those of all users who have the same."""

    def __init__(self, frames: tuple[bytes, ...]) -> None:
        self.tools: list[Json] = [tool for frame in frames for tool in decode(frame)]
        self.by_name = {tool["name"]: row for row, tool in enumerate(self.tools)}
        self.words = _WordIndex(self.tools)
        self.meanings: VectorIndex | None = None
        self.embedding = asyncio.Lock()

    def best(self, query: str, vector: "Vector | None", limit: int, accepts: Accepts | None) -> list[Json]:
        def is_accepted(row: int) -> bool:
            return accepts is None or accepts(self.tools[row])

        count = limit if vector is None else max(limit, CANDIDATES)
        scores = dict(islice((pair for pair in self.words.ranked(query) if is_accepted(pair[0])), count))
        if vector is not None and self.meanings is not None:
            near = islice(filter(is_accepted, self.meanings.roughly_nearest(vector)), 2 * count)
            scores = _fused(scores, self.meanings.similarities(vector, sorted({*near, *scores})))
        if (named := self.by_name.get(query.strip())) is not None and is_accepted(named):
            scores[named] = math.inf
        return [plain(self.tools[row]) for row in sorted(scores, key=lambda row: -scores[row])[:limit]]


def _fused(by_words: dict[int, float], by_meaning: dict[int, float]) -> dict[int, float]:
    """A weighted sum, after each kind of score has been scaled to reach 1."""
    top = max(by_words.values(), default=1)
    low, high = min(by_meaning.values(), default=0), max(by_meaning.values(), default=0)
    return {
        row: MEANING_WEIGHT * (score - low) / (high - low or 1) + (1 - MEANING_WEIGHT) * by_words.get(row, 0) / top
        for row, score in by_meaning.items()
    }
