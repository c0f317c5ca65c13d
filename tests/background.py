"""Async mock servers for tests that are not async."""

import asyncio
import threading
from contextlib import AsyncExitStack, contextmanager


@contextmanager
def run_in_background(async_context):
    """Enter `async_context` on an event loop in another thread, and yield its value."""
    loop, stack = asyncio.new_event_loop(), AsyncExitStack()
    (thread := threading.Thread(target=loop.run_forever, daemon=True)).start()
    try:
        enter = stack.enter_async_context(async_context)
        yield asyncio.run_coroutine_threadsafe(enter, loop).result()
    finally:
        asyncio.run_coroutine_threadsafe(stack.aclose(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
