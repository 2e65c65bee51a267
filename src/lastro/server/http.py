"""The HTTP server."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from granian.constants import HTTPModes, Interfaces, SSLProtocols
from granian.log import LogLevels
from granian.server.embed.asyncio import Server

from lastro.access.gate import ApiGate
from lastro.web.application import create_application
from lastro.web.context import Bank
from lastro.web.listeners import Listener

MAX_CONNECTIONS = 4096
_DRAIN_SECONDS = 15


@asynccontextmanager
async def serving_http(bank: Bank, listener: Listener) -> AsyncIterator[asyncio.Task[None]]:
    server = Server(
        create_application(bank, bank.get(ApiGate)),
        address=str(listener.host),
        port=listener.port,
        interface=Interfaces.RSGI,
        http=HTTPModes.http1,
        websockets=False,
        backlog=MAX_CONNECTIONS,
        backpressure=MAX_CONNECTIONS,
        log_level=LogLevels.error,
        ssl_cert=listener.tls_cert,
        ssl_key=listener.tls_key,
        ssl_protocol_min=SSLProtocols.tls13,
        ssl_ca=listener.tls_client_ca,
        ssl_client_verify=bool(listener.tls_client_ca),
    )
    task = asyncio.create_task(server.serve())
    try:
        while not task.done() and not listener.is_listening():
            await asyncio.sleep(0.005)
        async with AsyncExitStack() as stack:
            for on_serve in (on_serve for context in bank.contexts for on_serve in context.on_serve):
                await stack.enter_async_context(on_serve(bank, listener))
            yield task
    finally:
        server.stop()  # type: ignore[no-untyped-call]
        await asyncio.wait([task], timeout=_DRAIN_SECONDS)
