"""Lets any thread or runtime use the engine, which lives on one asyncio loop.

A caller elsewhere hands its coroutine over as a visit, and waits at a mailbox. The engine posts two things
there: errands, which are the user's handlers to run in the caller's own thread or task, and the outcome.
"""

from .errands import Errand, UserCall
from .fronts import AsyncFront, BlockingFront, Front
from .home import Home, closed_error
from .tenant import Tenant

__all__ = ["AsyncFront", "BlockingFront", "Errand", "Front", "Home", "Tenant", "UserCall", "closed_error"]
