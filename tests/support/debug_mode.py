"""Keeps the checks of asyncio's debug mode, without its costliest part."""

import asyncio
import traceback


def record_no_stacks():
    """It records where each future, callback and coroutine was made, which takes longer than most tests' own work."""
    asyncio.constants.DEBUG_STACK_DEPTH = 0
    traceback.extract_stack.__defaults__ = (None, 0)  # futures have no setting, and hold on to this very function
