"""Searches a user's tools: keeps the indexes, and has new tools embedded if there is a function for that."""

import asyncio
import math
import weakref
from array import array
from collections.abc import Awaitable, Callable, Iterable
from time import monotonic
from typing import TypeAlias

from .._runtime import EngineLoop, HandlerJob
from .._wire.codec import Json
from ..errors import ConfigError, McpError
from .ranking import Accepts, ToolIndex, Vector, VectorIndex, embedded_text

Vectors: TypeAlias = Iterable[Iterable[float]]
Embed: TypeAlias = Callable[[list[str]], Vectors | Awaitable[Vectors]]

MAX_INDEXED_TOOLS = 50_000  # over all users' lists
MAX_INDEXES = 256
MAX_QUERY = 1000  # characters
EMBED_BATCH, EMBED_TIMEOUT = 64, 120.0


class ToolSearch:
    """Keeps an index for each set of lists. It is found by their very bytes, so a user finds only their own tools."""

    def __init__(self, embed: Embed | None = None) -> None:
        if not (embed is None or callable(embed)):
            raise ConfigError("embed must be a function from a list of texts to a list of vectors.")
        self._embed = embed
        self._dimensions = 0
        self._indexes: dict[tuple[bytes, ...], ToolIndex] = {}
        """The one that was used last comes last."""
        self._indexing = asyncio.Lock()
        self._vectors: weakref.WeakValueDictionary[str, Vector] = weakref.WeakValueDictionary()
        """Those that an index holds, so that a change in a list costs only its new tools."""

    async def search(
        self, engine_loop: EngineLoop, frames: tuple[bytes, ...], query: str, limit: int, accepts: Accepts | None = None
    ) -> list[Json]:
        """Copies of the best tools that are accepted. Each frame is a JSON array of tools."""
        if not isinstance(query, str):
            raise ConfigError(f"The query must be text, not {type(query).__name__}.")
        if type(limit) is not int or limit < 1:
            raise ConfigError(f"limit must be a whole number from 1 up, not {limit!r:.40}.")
        query, index, vector = query[:MAX_QUERY], await self._index_of(frames), None
        try:
            if self._embed is not None and index.tools and query.strip():
                async with index.embedding:
                    index.meanings = index.meanings or await self._embed_tools(engine_loop, index.tools)
                [vector] = await self._embed_texts(engine_loop, [query])
        finally:
            self._drop_old_indexes()  # only now, since they may hold vectors that the new one needs
        return index.best(query, vector, min(limit, len(index.tools)), accepts)

    async def _index_of(self, frames: tuple[bytes, ...]) -> ToolIndex:
        if (index := self._indexes.pop(frames, None)) is None:
            async with self._indexing:
                index = self._indexes.get(frames) or await asyncio.to_thread(ToolIndex, frames)
        self._indexes[frames] = index
        return index

    def _drop_old_indexes(self) -> None:
        total = sum(len(each.tools) for each in self._indexes.values())
        while len(self._indexes) > (MAX_INDEXES if total <= MAX_INDEXED_TOOLS else 1):
            total -= len(self._indexes.pop(next(iter(self._indexes))).tools)

    async def _embed_tools(self, engine_loop: EngineLoop, tools: list[Json]) -> VectorIndex:
        texts = list(map(embedded_text, tools))
        known = {text: vector for text in texts if (vector := self._vectors.get(text)) is not None}
        new = [text for text in dict.fromkeys(texts) if text not in known]
        for at in range(0, len(new), EMBED_BATCH):
            batch = new[at : at + EMBED_BATCH]
            known.update(zip(batch, await self._embed_texts(engine_loop, batch), strict=True))
        self._vectors.update(known)
        return await asyncio.to_thread(VectorIndex, [known[text] for text in texts])

    async def _embed_texts(self, engine_loop: EngineLoop, texts: list[str]) -> list[Vector]:
        """Unit vectors. The function runs where the caller is, as any handler does."""
        assert self._embed is not None
        job = HandlerJob([(self._embed, (texts.copy(),))], monotonic() + EMBED_TIMEOUT)
        given = await engine_loop.run_handlers(job)
        if job.is_overdue:
            raise McpError(f"embed gave no answer within {EMBED_TIMEOUT:g} s.")
        try:
            vectors = [array("f", each) for each in given]
        except (TypeError, ValueError):
            vectors = []
        lengths, sizes = [math.hypot(*each) for each in vectors], set(map(len, vectors))
        is_even = len(sizes) == 1 and 0 not in sizes and self._dimensions in (0, *sizes)
        if len(vectors) != len(texts) or not is_even or not math.isfinite(sum(lengths)):
            raise ConfigError("embed must return a vector of finite numbers for each text, all of the same size.")
        self._dimensions = sizes.pop()
        pairs = zip(vectors, lengths, strict=True)
        return [array("f", [each / length for each in vector]) if length else vector for vector, length in pairs]
