"""Importing transfers from a file, and streaming a statement of as many entries."""

import asyncio
import os
import random
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from lastro.bench.load import drive
from lastro.bench.stage import BATCH_CONNECTIONS, Stage
from lastro.bench.traffic import BATCH_SIZE, every_item_posted
from lastro.client import Client
from lastro.values.errors import SetupError

ROWS_PER_ACCOUNT = 10
"""So the default plan imports a million rows, which all land on one account's statement."""
_WALLETS_AT_MOST = 10_000
_LINE_MARKS = {"csv": b"txn_", "ofx": b"<STMTTRN>", "html": b"txn_"}


async def measure(stage: Stage) -> None:
    rows, wallets = stage.plan.accounts * ROWS_PER_ACCOUNT, min(stage.plan.accounts, _WALLETS_AT_MOST)
    stage.plan.say("Measuring batches, to compare the import with")
    batches = stage.traffic.batches(stage.traffic.random_movements())
    measured = await drive(
        stage.port, batches, connections=BATCH_CONNECTIONS, seconds=stage.plan.seconds, on_body=every_item_posted
    )
    stage.transfers += measured.answers * BATCH_SIZE
    batch_rate = measured.answers * BATCH_SIZE / measured.seconds

    stage.plan.say(f"Importing {rows:,} transfers")
    await _import(stage, "accounts", _accounts(wallets))
    import_rate = rows / await _import(stage, "transfers", _transfers(rows, wallets))
    stage.transfers += rows
    stage.record("imported transfers", import_rate)
    stage.report.figures["import as a share of the batch rate"] = round(import_rate / batch_rate, 2)

    async with Client(f"http://127.0.0.1:{stage.port}", stage.folder.admin_key.read_text()) as lastro:
        [cash] = [account async for account in lastro.accounts(reference="old-cash")]
        await _stream_statements(stage, lastro, cash.id, rows)


def _accounts(wallets: int) -> Iterator[str]:
    yield "reference;name;kind\nold-cash;Cash;system\n"
    yield from (f"old-{number};Account {number};wallet\n" for number in range(wallets))


def _transfers(rows: int, wallets: int) -> Iterator[str]:
    yield "reference;source;destination;amount;date\n"
    for number in range(rows):
        amount, day = f"{random.randint(1, 999)},{number % 100:02}", f"{1 + number % 28:02}/{1 + number % 12:02}/2024"
        yield f"row-{number};old-cash;old-{random.randrange(wallets)};{amount};{day}\n"


async def _import(stage: Stage, what: str, lines: Iterator[str]) -> float:
    """The seconds that the whole command takes, from its start through reading and checking to the last commit."""
    path = Path(stage.folder.path.parent, f"{what}.csv")
    with path.open("w") as file:
        file.writelines(lines)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("LASTRO_")}
    started = time.perf_counter()
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "lastro", "import", what, path, "--data", stage.folder.path),
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
        env=environment,
    )
    output, _ = await process.communicate()
    if process.returncode:
        raise SetupError(f"The import failed: {output.decode()}")
    return time.perf_counter() - started


async def _stream_statements(stage: Stage, lastro: Client, account: str, entries: int) -> None:
    [server] = [child for child in psutil.Process().children() if "serve" in child.cmdline()]
    growth = 0
    for format in ("csv", "ofx", "html"):
        stage.plan.say(f"Streaming a statement of {entries:,} entries as {format.upper()}")
        mark, lines, tail = _LINE_MARKS[format], 0, b""
        before, started = server.memory_info().rss, time.perf_counter()
        async for chunk in lastro.statement(account, format=format):
            lines += (tail + chunk).count(mark)
            tail = (tail + chunk)[1 - len(mark) :]
            growth = max(growth, server.memory_info().rss - before)
        if lines != entries:
            raise SetupError(f"The {format} statement has {lines} entries, not {entries}.")
        rate = entries / (time.perf_counter() - started)
        stage.report.figures[f"statement entries a second, as {format}"] = round(rate)
    stage.report.figures["entries in the statement"] = entries
    stage.report.figures["server memory growth during a statement in megabytes"] = round(growth / 10**6, 1)
