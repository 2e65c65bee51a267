"""One server process: its database, the HTTP server and the background jobs, from start to stop."""

import asyncio
import errno
import gc
import signal
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial

from granian.constants import HTTPModes, Interfaces
from granian.log import LogLevels
from granian.server.embed.asyncio import Server

from lastro.access.service import ApiKeys, ensure_admin_key
from lastro.app import BOOKS, CONTEXTS
from lastro.storage.books.watch import Watch
from lastro.storage.cluster import Cluster
from lastro.storage.folder import DataFolder, write_private
from lastro.storage.schema import Mode
from lastro.storage.shard import Shard, open_shard
from lastro.telemetry.logs import log, log_fault
from lastro.values.errors import OutcomeUnknown, SetupError, Unavailable
from lastro.web.application import create_application
from lastro.web.context import Bank

HOST = "127.0.0.1"
MAX_CONNECTIONS = 4096
_DRAIN_SECONDS = 15


async def serve(
    folder: DataFolder, *, port: int, mode: Mode, database_url: str | None, announce: Callable[[str], None]
) -> None:
    """Serves until SIGTERM or SIGINT, then stops all that it started."""
    task = asyncio.ensure_future(_serve(folder, port, mode, database_url, announce))
    for stop_signal in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        # A second signal must not interrupt the orderly stop that the first began.
        asyncio.get_running_loop().add_signal_handler(stop_signal, lambda: task.cancelling() or task.cancel())
    with suppress(asyncio.CancelledError):
        await task


async def _serve(
    folder: DataFolder, port: int, mode: Mode, database_url: str | None, announce: Callable[[str], None]
) -> None:
    async with AsyncExitStack() as stack:
        stack.enter_context(folder.locked())
        port = free_port(port)
        if database_url:
            url = database_url
        else:
            cluster = Cluster(folder.cluster)
            url = await stack.enter_async_context(cluster.running())
            await stack.enter_async_context(_repeating(cluster.restart_if_dead, rest_seconds=0.25))
        shard = await stack.enter_async_context(open_shard(url, mode))
        folder.remember_database(url, embedded=not database_url)
        await ensure_admin_key(shard, folder.admin_key, mode)
        await stack.enter_async_context(running_jobs(shard))
        _tune_garbage_collection()
        http = await stack.enter_async_context(serving_http(shard, port))
        write_private(folder.server_url, f"http://{HOST}:{port}")
        announce(f"http://{HOST}:{port}")
        await asyncio.shield(http)


@asynccontextmanager
async def running_jobs(shard: Shard) -> AsyncIterator[None]:
    watch = Watch(shard, BOOKS)
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(_repeating(shard.attach_partitions, rest_seconds=5))
        await stack.enter_async_context(_repeating(watch.catch_up, rest_seconds=1))
        await stack.enter_async_context(_repeating(watch.patrol, rest_seconds=0.1))
        for job in (job for context in CONTEXTS for job in context.jobs):
            await stack.enter_async_context(_repeating(partial(job.run, shard), rest_seconds=job.rest_seconds))
        yield


@asynccontextmanager
async def serving_http(shard: Shard, port: int) -> AsyncIterator[asyncio.Task[None]]:
    server = Server(
        create_application(Bank(shard, CONTEXTS), ApiKeys(shard)),
        address=HOST,
        port=port,
        interface=Interfaces.ASGINL,
        http=HTTPModes.http1,
        websockets=False,
        backlog=MAX_CONNECTIONS,
        backpressure=MAX_CONNECTIONS,
        log_level=LogLevels.error,
    )
    task = asyncio.create_task(server.serve())
    try:
        while not task.done() and not _is_listening(port):
            await asyncio.sleep(0.005)
        yield task
    finally:
        server.stop()  # type: ignore[no-untyped-call]
        await asyncio.wait([task], timeout=_DRAIN_SECONDS)


@asynccontextmanager
async def _repeating(run: Callable[[], Awaitable[None]], *, rest_seconds: float) -> AsyncIterator[None]:
    async def repeat() -> None:
        while True:
            pause_seconds = rest_seconds
            try:
                await run()
            except (Unavailable, OutcomeUnknown):  # the writer has logged the outage
                pause_seconds = max(rest_seconds, 1)
            except SetupError as error:
                log.error("job_failed", cause=str(error))
                pause_seconds = max(rest_seconds, 5)
            except Exception as error:
                log_fault("job_failed", error)
                pause_seconds = max(rest_seconds, 5)
            await asyncio.sleep(pause_seconds)

    task = asyncio.create_task(repeat())
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


def free_port(port: int) -> int:
    """Granian binds with SO_REUSEPORT, so two ledgers on one port would silently share its requests."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, port))
        except OSError as error:
            cause = "it is in use" if error.errno == errno.EADDRINUSE else error.strerror
            raise SetupError(f"Cannot listen on port {port}: {cause}. Choose another with --port.") from error
        return int(probe.getsockname()[1])


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def _tune_garbage_collection() -> None:
    # A commit allocates tens of thousands of short-lived objects. At the default of 700, collections dominate.
    gc.freeze()
    gc.set_threshold(100_000, 20, 100)
