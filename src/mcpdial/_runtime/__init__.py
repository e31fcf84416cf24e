"""Lets any thread or runtime use an engine, which lives on one asyncio loop.

A caller elsewhere submits its coroutine, and waits at a mailbox. The engine posts two things there: the handlers to
run in the caller's own thread or task, and the outcome.
"""

from .engine import Engine
from .facade import AsyncFacade, AsyncView, BlockingFacade, BlockingView, Facade
from .handlers import HandlerCall, HandlerJob
from .loop import EngineLoop, closed_error

__all__ = [
    "AsyncFacade",
    "AsyncView",
    "BlockingFacade",
    "BlockingView",
    "Engine",
    "EngineLoop",
    "Facade",
    "HandlerCall",
    "HandlerJob",
    "closed_error",
]
