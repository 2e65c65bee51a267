"""Serves the simulators, on a loopback port of their own."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from lastro.sandbox.bureau import BureauSimulator
from lastro.sandbox.faults import Faults


@asynccontextmanager
async def serving_simulators(faults: Faults) -> AsyncIterator[str]:
    application = web.Application()
    application.router.add_post("/bureau/checks", BureauSimulator(faults).check)
    runner = web.AppRunner(application, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()
