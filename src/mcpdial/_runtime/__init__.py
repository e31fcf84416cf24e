"""Lets any thread or runtime use an engine, which lives on one asyncio loop.

A caller elsewhere submits its coroutine, and waits at a mailbox. The engine posts two things there: the handlers to
run in the caller's own thread or task, and the outcome.
"""

from .engine import Engine as Engine
from .facade import AsyncFacade as AsyncFacade
from .facade import AsyncView as AsyncView
from .facade import BlockingFacade as BlockingFacade
from .facade import BlockingView as BlockingView
from .facade import Facade as Facade
from .handlers import HandlerCall as HandlerCall
from .handlers import HandlerJob as HandlerJob
from .loop import EngineLoop as EngineLoop
from .loop import closed_error as closed_error
