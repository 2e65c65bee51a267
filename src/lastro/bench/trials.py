"""One run: the baseline, then a server on default settings through each trial, then a check of its books."""

import asyncio
import os
import re
import subprocess
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from itertools import islice
from pathlib import Path

import msgspec
import psutil

from lastro.bench.baseline import measure_baseline
from lastro.bench.load import drive
from lastro.bench.traffic import BATCH_SIZE, Traffic, every_item_posted
from lastro.storage.books.watch import read_checked_position
from lastro.storage.connections import Connection, connect
from lastro.storage.folder import DataFolder
from lastro.storage.log import read_head
from lastro.values.errors import SetupError

CONNECTIONS = 256
BATCH_CONNECTIONS = 4
_LASTRO = [sys.executable, "-m", "lastro"]
# The benchmark must never reach the ledger that the shell is set up for.
_ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "LASTRO_DATABASE_URL"}
_OPENING_BALANCE = 10**9


class Trial(msgspec.Struct):
    name: str
    connections: int
    per_second: int
    median_ms: float
    p99_ms: float
    baseline: str
    ratio: float


class Report(msgspec.Struct):
    accounts: int
    entries_before: int
    baseline: dict[str, int]
    trials: list[Trial]
    bytes_per_transfer: int
    peak_memory_mb: int
    transfers_verified: int


async def run_benchmark(
    scratch: Path, *, accounts: int, entries: int, seconds: int, say: Callable[[str], None]
) -> Report:
    folder = DataFolder(scratch / "lastro")
    async with _server(folder) as (port, memory_samples):
        database = await connect(folder.database_url.read_text().strip(), {"statement_timeout": "0"})
        traffic = Traffic(folder.admin_key.read_text().strip())
        say(f"Opening and funding {accounts:,} accounts")
        transfers = transfers_before = await _populate(port, traffic, accounts, entries)
        await _let_checker_catch_up(database)
        await database.execute("checkpoint")
        bytes_before = await database.fetchval("select pg_database_size(current_database())")
        say("Measuring the baseline")
        baseline = (await measure_baseline(scratch, seconds=max(1, seconds // 3)))._asdict()
        spread = traffic.random_movements()
        plan: list[tuple[str, Iterator[bytes], int, int, str]] = [
            ("transfers", traffic.transfers(spread), CONNECTIONS, 1, "spread"),
            (
                "transfers to one account",
                traffic.transfers(traffic.random_movements(traffic.accounts[0])),
                CONNECTIONS,
                1,
                "hot",
            ),
            ("batches of 1,000", traffic.batches(spread), BATCH_CONNECTIONS, BATCH_SIZE, "spread"),
            ("balance reads", traffic.balance_reads(), CONNECTIONS, 0, "spread"),
            ("one connection", traffic.transfers(spread), 1, 1, "spread"),
        ]
        trials = []
        for name, requests, connections, transfers_each, yardstick in plan:
            say(f"Measuring {name}")
            on_body = every_item_posted if transfers_each > 1 else bool
            measured = await drive(port, requests, connections=connections, seconds=seconds, on_body=on_body)
            transfers += measured.answers * transfers_each
            rate = measured.answers * max(1, transfers_each) / measured.seconds
            latencies = round(measured.median_ms, 2), round(measured.p99_ms, 2)
            trials.append(
                Trial(name, connections, round(rate), *latencies, yardstick, round(rate / baseline[yardstick], 2))
            )
        grown_bytes = await database.fetchval("select pg_database_size(current_database())") - bytes_before
        stored = await database.fetchval("select count(*) from transactions")
        await database.close()
    say("Verifying the books")
    verdict = subprocess.run(
        [*_LASTRO, "verify", "--data", folder.path], capture_output=True, text=True, env=_ENVIRONMENT
    )
    if verdict.returncode or stored != transfers:
        raise SetupError(
            f"{transfers} transfers were acknowledged and {stored} stored.\n{verdict.stdout}{verdict.stderr}"
        )
    return Report(
        accounts=accounts,
        entries_before=2 * transfers_before,
        baseline={name: round(rate) for name, rate in baseline.items()},
        trials=trials,
        bytes_per_transfer=grown_bytes // (transfers - transfers_before),
        peak_memory_mb=max(memory_samples) // 10**6,
        transfers_verified=transfers,
    )


async def _populate(port: int, traffic: Traffic, accounts: int, entries: int) -> int:
    """Returns how many transfers it posted."""

    def keep_id(body: bytes) -> None:
        traffic.accounts.append(body.split(b'"', 4)[3])

    await drive(port, traffic.new_accounts(1, b"system"), connections=1, on_body=keep_id)
    cash = traffic.accounts.pop()
    await drive(port, traffic.new_accounts(accounts, b"wallet"), connections=CONNECTIONS, on_body=keep_id)
    history = max(0, entries // 2 - accounts)
    deposits = ((cash, account, _OPENING_BALANCE) for account in traffic.accounts)
    await drive(port, traffic.batches(deposits), connections=BATCH_CONNECTIONS, on_body=every_item_posted)
    if history:
        movements = islice(traffic.random_movements(), history)
        await drive(port, traffic.batches(movements), connections=BATCH_CONNECTIONS, on_body=every_item_posted)
    return accounts + history


async def _let_checker_catch_up(database: Connection) -> None:
    while await read_checked_position(database) < (await read_head(database)).position:
        await asyncio.sleep(0.5)


@asynccontextmanager
async def _server(folder: DataFolder) -> AsyncIterator[tuple[int, list[int]]]:
    """Yields the port, and a list that fills with samples of the process's resident memory."""
    command = [*_LASTRO, "serve", "--sandbox", "--port", "0", "--data", str(folder.path)]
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
