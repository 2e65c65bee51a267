"""One run: the baseline, then a server on default settings through each trial, then a check of its books."""

import asyncio
import os
import re
import subprocess
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

import psutil

from lastro.bench import cards, charges, console, customers, files, ledger, monitoring, pix, risk, webhooks
from lastro.bench.baseline import measure_baseline
from lastro.bench.stage import Plan, Report, Stage, until
from lastro.bench.traffic import Traffic
from lastro.storage.books.watch import read_checked_position
from lastro.storage.connections import connect
from lastro.storage.folder import DataFolder
from lastro.storage.log import read_head
from lastro.values.errors import SetupError
from lastro.web.listeners import Listener

PARTS = {
    part.__name__.rpartition(".")[2]: part.measure
    for part in (ledger, customers, webhooks, risk, pix, charges, cards, files, console, monitoring)
}

_LASTRO = [sys.executable, "-m", "lastro"]
# The benchmark must never reach the ledger that the shell is set up for.
_ENVIRONMENT = {
    name: value for name, value in os.environ.items() if not name.startswith("LASTRO_") or name == "LASTRO_POSTGRES_BIN"
}


async def run_benchmark(scratch: Path, plan: Plan, parts: Sequence[str]) -> Report:
    folder = DataFolder(scratch / "lastro")
    iso_port = Listener().on_free_port().port
    async with _server(folder, iso_port) as (port, memory_samples):
        database = await connect(folder.database_url.read_text().strip(), {"statement_timeout": "0"})
        stage = Stage(plan, folder, port, iso_port, Traffic(folder.admin_key.read_text().strip()), database)
        plan.say(f"Opening and funding {plan.accounts:,} accounts")
        await ledger.populate(stage)
        await _settle_down(stage)
        plan.say("Measuring the baseline")
        baseline = await measure_baseline(scratch, seconds=max(1, plan.seconds // 3))
        stage.report.baseline = {name: round(rate) for name, rate in baseline._asdict().items()}
        for part in (part for part in PARTS if part in parts):
            await _settle_down(stage)
            await PARTS[part](stage)
        stage.report.figures["peak server memory in megabytes"] = max(memory_samples) // 10**6
        await database.close()
    plan.say("Verifying the books")
    verdict = subprocess.run(
        [*_LASTRO, "verify", "--data", folder.path], capture_output=True, text=True, env=_ENVIRONMENT
    )
    if verdict.returncode:
        raise SetupError(verdict.stdout + verdict.stderr)
    return stage.report


async def _settle_down(stage: Stage) -> None:
    """Lets the background work of what went before end, so that each part pays only for its own."""

    async def is_checked() -> bool:
        return await read_checked_position(stage.database) >= (await read_head(stage.database)).position

    await until(is_checked, what="the running check of the books", seconds=3600)
    await stage.database.execute("checkpoint")


@asynccontextmanager
async def _server(folder: DataFolder, iso_port: int) -> AsyncIterator[tuple[int, list[int]]]:
    """Yields the port, and a list that fills with samples of the process's resident memory."""
    command = [*_LASTRO, "serve", "--sandbox", "--port", "0", "--iso-port", str(iso_port), "--data", str(folder.path)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=_ENVIRONMENT) as server:
        samples: list[int] = []

        async def sample_memory() -> None:
            while True:
                samples.append(psutil.Process(server.pid).memory_info().rss)
                await asyncio.sleep(0.1)

        sampling = asyncio.create_task(sample_memory())
        try:
            announced = re.search(r"127\.0\.0\.1:(\d+)", server.stdout.readline() if server.stdout else "")
            if not announced:
                raise SetupError("The scratch server did not start.")
            yield int(announced[1]), samples
        finally:
            sampling.cancel()
            server.terminate()
