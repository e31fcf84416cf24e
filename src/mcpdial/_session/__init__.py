"""The engine: all protocol logic, written once, as plain `async def` on one asyncio loop."""
