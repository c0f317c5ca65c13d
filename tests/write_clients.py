"""Sends a write with each hooked HTTP client, under a `WriteTracker`."""

import asyncio
import inspect
import ssl
import urllib.request
from functools import partial

import aiohttp
import httpx
import httpx2
import pytest
import requests
from missionlog.events.masking import Masker
from missionlog.events.write_evidence import WriteTracker, current_tracker

TIMEOUT = 0.5
KEY = {"Idempotency-Key": "order-7"}


def create_tracker(required_keys=()):
    return WriteTracker(Masker(b"key").digest, required_keys)


async def invoke(function, *args):
    result = await asyncio.to_thread(function, *args)
    return await result if inspect.isawaitable(result) else result


async def classify_write(function, *args, tracker=None):
    tracker = tracker or create_tracker()
    try:
        with current_tracker.set(tracker):
            await invoke(function, *args)
    except Exception as error:
        return tracker.classify_error(error)
    return tracker.classify_result()


TLS_CONTEXT = ssl.create_default_context()


def post_sync(library, url, headers=None, body=b"charge"):
    options = {"headers": headers, "timeout": TIMEOUT, "verify": TLS_CONTEXT}
    library.post(url, content=body, **options).raise_for_status()


async def post_async(library, url, headers=None, body=b"charge"):
    async with library.AsyncClient(timeout=TIMEOUT, verify=TLS_CONTEXT) as client:
        (await client.post(url, content=body, headers=headers)).raise_for_status()


def post_requests(url, headers=None, body=b"charge"):
    requests.post(url, body, headers=headers, timeout=TIMEOUT).raise_for_status()


def post_urllib(url, headers=None, body=b"charge"):
    request = urllib.request.Request(url, body, headers or {})
    with urllib.request.urlopen(request, timeout=TIMEOUT, context=TLS_CONTEXT) as response:
        response.read()


async def post_aiohttp(url, headers=None, body=b"charge"):
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(TIMEOUT)) as session:
        await (await session.post(url, data=body, headers=headers, raise_for_status=True)).read()


CLIENTS = {
    "httpx": partial(post_sync, httpx),
    "httpx async": partial(post_async, httpx),
    "httpx2": partial(post_sync, httpx2),
    "httpx2 async": partial(post_async, httpx2),
    "requests": post_requests,
    "urllib": post_urllib,
    "aiohttp": post_aiohttp,
}
each_client = pytest.mark.parametrize("post", CLIENTS.values(), ids=CLIENTS)
