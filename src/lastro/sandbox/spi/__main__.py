"""The simulator's process. It is handed two listening sockets, and ends when its standard input does."""

import asyncio
import socket
import ssl
import sys
from pathlib import Path

import uvloop
from aiohttp import web

from lastro.sandbox.spi.clearing import Clearing
from lastro.sandbox.spi.controls import Controls
from lastro.sandbox.spi.credentials import ensure_credentials
from lastro.sandbox.spi.directory import Directory
from lastro.sandbox.spi.icom import Icom
from lastro.sandbox.spi.state import State
from lastro.sandbox.spi.wire import PARTICIPANT


async def simulate(sandbox_folder: Path, control_socket: socket.socket, network_socket: socket.socket) -> None:
    folder = sandbox_folder / "spi"
    folder.mkdir(mode=0o700, exist_ok=True)
    ensure_credentials(folder, PARTICIPANT)
    state = State(sandbox_folder)
    clearing = Clearing(state)
    directory = Directory(state, clearing)
    controls = Controls(state, clearing, directory, f"127.0.0.1:{network_socket.getsockname()[1]}")
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=folder / "participant.pem")
    tls.load_cert_chain(folder / "spi.pem", folder / "spi.key")
    tls.verify_mode = ssl.CERT_OPTIONAL  # the other bank's payloads are public; ICOM and the DICT demand it
    network_routes = [*Icom(state, clearing).routes, *directory.routes, *controls.public_routes]
    for routes, listening, context in (
        ([web.post("/{order}", controls.handle)], control_socket, None),
        (network_routes, network_socket, tls),
    ):
        application = web.Application()
        application.add_routes(routes)
        runner = web.AppRunner(application, access_log=None, handler_cancellation=True)
        await runner.setup()
        await web.SockSite(runner, listening, ssl_context=context, backlog=1024).start()
    # The server holds the other end of this pipe, and however it ends the kernel closes that.
    ended = asyncio.Event()
    asyncio.get_running_loop().add_reader(sys.stdin.fileno(), ended.set)
    await ended.wait()


if __name__ == "__main__":
    uvloop.run(simulate(Path(sys.argv[1]), *(socket.socket(fileno=int(number)) for number in sys.argv[2:])))
