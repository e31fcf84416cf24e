"""Lets any thread or runtime use the engine, which lives on one asyncio loop.

A caller elsewhere hands its coroutine over as a visit, and waits at a mailbox. The engine posts two things
there: errands, which are the user's handlers to run in the caller's own thread or task, and the outcome.
"""

from .engine import Engine
from .facade import AsyncFacade, BlockingFacade, Facade
from .handlers import HandlerCall, HandlerJob
from .loop import EngineLoop, closed_error

__all__ = [
    "AsyncFacade",
    "BlockingFacade",
    "Engine",
    "EngineLoop",
    "Facade",
    "HandlerCall",
    "HandlerJob",
    "closed_error",
]
