"""A loopback HTTP server that stands for a webhook receiver or a provider."""

import inspect
import json
import time
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

from aiohttp import web

from tests.support.api import eventually


class Received(NamedTuple):
    body: bytes
    headers: Any
    at: float

    @property
    def json(self):
        return json.loads(self.body)


class Receiver:
    """`answer` gives a status, a JSON body or a response, and may be async."""

    def __init__(self, answer):
        self.answer = answer
        self.received = []
        self.url = self.port = None

    async def handle(self, request):
        self.received.append(received := Received(await request.read(), request.headers, time.monotonic()))
        answer = self.answer(received)
        answer = await answer if inspect.isawaitable(answer) else answer
        if isinstance(answer, web.Response):
            return answer
        return web.Response(status=answer) if isinstance(answer, int) else web.json_response(answer)

    async def wait_for(self, count, seconds=30):
        async def enough():
            return len(self.received) >= count

        await eventually(enough, seconds)
        return self.received


@asynccontextmanager
async def receiving(answer=lambda _: 204):
    receiver, application = Receiver(answer), web.Application()
    application.router.add_post("/{path:.*}", receiver.handle)
    runner = web.AppRunner(application, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    receiver.port = runner.addresses[0][1]
    receiver.url = f"http://127.0.0.1:{receiver.port}/hook"
    try:
        yield receiver
    finally:
        await runner.cleanup()
