"""Real `lastro` processes."""

import asyncio
import os
import re
import signal
import sys
from contextlib import suppress
from typing import NamedTuple

from lastro.storage.cluster import Cluster
from tests.support.api import Api

LASTRO = (sys.executable, "-m", "lastro")
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("LASTRO_")} | {
    name: os.environ[name] for name in ["LASTRO_POSTGRES_BIN"] if name in os.environ
}


class Finished(NamedTuple):
    code: int
    output: str


async def run(*command, env=None, seconds=240, **options):
    process = await asyncio.create_subprocess_exec(
        *command,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
        env=ENVIRONMENT | (env or {}),
        **options,
    )
    try:
        output, _ = await asyncio.wait_for(process.communicate(), seconds)
    finally:
        with suppress(ProcessLookupError):
            process.terminate()
    return Finished(process.returncode, output.decode())


async def lastro(*arguments, **options):
    return await run(*LASTRO, *arguments, **options)


class Server(Api):
    def __init__(self, process, data, url, log):
        super().__init__(url, (data / "admin.key").read_text().strip())
        self.process = process
        self.data = data
        self.log = log
        self.port = url.rpartition(":")[2]
        self.database_url = (data / "database.url").read_text().strip()

    @property
    def postmaster(self):
        return Cluster(self.data / "postgres").postmaster()

    async def stop(self, with_signal=signal.SIGTERM):
        with suppress(ProcessLookupError):
            self.process.send_signal(with_signal)
        return await asyncio.wait_for(self.process.wait(), 60)


class Servers:
    def __init__(self, folder):
        self._folder = folder
        self._started = []
        self._workers = []

    async def start(self, *arguments, data=None, port=0, sandbox=True, env=None, **options):
        data = data or self._folder / f"data-{len(self._started)}"
        log = self._folder / f"server-{len(self._started)}.log"
        command = [*LASTRO, "serve", "--data", data, "--port", str(port), *["--sandbox"] * sandbox, *arguments]
        with log.open("w") as errors:
            process = await asyncio.create_subprocess_exec(
                *command, stdout=asyncio.subprocess.PIPE, stderr=errors, env=ENVIRONMENT | (env or {}), **options
            )
        announcement = await asyncio.wait_for(process.stdout.readline(), 90)
        assert announcement, log.read_text()
        self._started.append(Server(process, data, re.search(r"https?://[\d.:]+", announcement.decode())[0], log))
        return self._started[-1]

    async def start_worker(self, server):
        command = [*LASTRO, "worker", "--sandbox", "--data", server.data]
        process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE, env=ENVIRONMENT)
        self._workers.append(process)
        assert await asyncio.wait_for(process.stdout.readline(), 90)
        return process

    async def stop_all(self):
        for worker in self._workers:
            with suppress(ProcessLookupError):
                worker.terminate()
            await worker.wait()
        for server in reversed(self._started):
            await server.session.close()
            await server.stop()
        for server in self._started:
            await Cluster(server.data / "postgres").stop()
