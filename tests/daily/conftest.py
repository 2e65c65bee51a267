import asyncio
import gc
import json
from contextlib import AsyncExitStack
from typing import NamedTuple

import pytest
from aiohttp import web

from lastro.cli import app
from lastro.client import Client, Retries
from lastro.values.errors import SetupError

QUICKLY = Retries(tries=3, first_seconds=0.001, longest_seconds=0.01)


class Ran(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
async def client(bank):
    async with Client(bank.url, bank.api_key, retries=QUICKLY) as client:
        yield client


@pytest.fixture
def cli(bank, capfd, monkeypatch):
    """Runs a verb in a thread of this process, which saves starting Python for each."""
    monkeypatch.setattr("lastro.cli.remote._RETRIES", QUICKLY)

    async def run(*arguments, url=None, api_key=None):
        tokens = [*map(str, arguments), "--url", url or bank.url, "--api-key", api_key or bank.api_key]
        capfd.readouterr()
        try:
            code, error = await asyncio.to_thread(app, tokens, exit_on_error=False), ""
        except SetupError as stopped:
            code, error = 2, str(stopped)
        out, err = capfd.readouterr()
        return Ran(code, out, err + error)

    yield run
    gc.enable()


@pytest.fixture
async def proxy(bank):
    """Starts a proxy in front of the bank. Each write meets the next of its faults, and later ones pass."""

    async def start(*faults, path=""):
        waiting, keys = list(faults), []

        async def handle(request):
            body, fault = await request.read(), None
            if request.method == "POST" and request.path.endswith(path) and b'"dry_run":true' not in body:
                keys.append(request.headers.get("Idempotency-Key"))
                fault = waiting.pop(0) if waiting else None
            if isinstance(fault, tuple):
                return web.json_response({"status": fault[0], "code": fault[1], "detail": "No."}, status=fault[0])
            headers = {name: request.headers.get(name) for name in ("Authorization", "Idempotency-Key")}
            answer = await bank.send(request.method, request.path_qs, data=body, headers=headers)
            if fault == "lose_response":
                request.transport.abort()
            if fault in ("bad_gateway", "garble"):
                return web.Response(status=502 if fault == "bad_gateway" else 200, text="<html>")
            return web.json_response(answer.body, status=answer.status)

        runner = web.ServerRunner(web.Server(handle))
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        return f"http://127.0.0.1:{runner.addresses[0][1]}", keys

    async with AsyncExitStack() as stack:
        yield start
