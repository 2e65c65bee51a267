"""Starts the simulator's process at the first connection to it, so that a bank without Pix never pays for it."""

import asyncio
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from lastro.web.context import Bank


async def _first_connection(sockets: Sequence[socket.socket]) -> None:
    loop, knocked = asyncio.get_running_loop(), asyncio.Event()
    for listening in sockets:
        loop.add_reader(listening.fileno(), knocked.set)
    try:
        await knocked.wait()
    finally:
        for listening in sockets:
            loop.remove_reader(listening.fileno())


async def _supervise(folder: Path, sockets: Sequence[socket.socket]) -> None:
    descriptors = [listening.fileno() for listening in sockets]
    command = [sys.executable, "-m", "lastro.sandbox.spi", str(folder), *map(str, descriptors)]
    while True:
        await _first_connection(sockets)
        # In a session of its own, Ctrl-C reaches only the server, which then ends it in good order.
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, pass_fds=descriptors, start_new_session=True
        ) as process:
            try:
                while process.poll() is None:
                    await asyncio.sleep(0.5)
            finally:
                process.kill()


@asynccontextmanager
async def simulating(bank: Bank) -> AsyncIterator[None]:
    if not (folder := bank.settings.sandbox_folder):
        yield
        return
    with (
        socket.create_server(("127.0.0.1", 0), backlog=1024) as control,
        socket.create_server(("127.0.0.1", 0), backlog=1024) as network,
    ):
        bank.simulator_urls["spi_control"] = f"http://127.0.0.1:{control.getsockname()[1]}"
        bank.simulator_urls["spi"] = bank.simulator_urls["dict"] = f"https://127.0.0.1:{network.getsockname()[1]}"
        supervisor = asyncio.create_task(_supervise(folder, (control, network)))
        try:
            yield
        finally:
            supervisor.cancel()
            with suppress(asyncio.CancelledError):
                await supervisor
