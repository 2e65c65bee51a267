"""What each part of the benchmark works with, and reports to."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from lastro.bench.load import Measured, drive
from lastro.bench.traffic import Traffic, idempotency_header
from lastro.storage.connections import Connection
from lastro.storage.folder import DataFolder
from lastro.values.errors import SetupError

CONNECTIONS = 256
BATCH_CONNECTIONS = 4


class Plan(NamedTuple):
    accounts: int
    entries: int
    seconds: int
    say: Callable[[str], None]


class Trial(msgspec.Struct):
    name: str
    per_second: int
    baseline: str
    ratio: float
    median_ms: float | None
    p99_ms: float | None


@dataclass
class Report:
    baseline: dict[str, int] = field(default_factory=dict)
    trials: list[Trial] = field(default_factory=list)
    figures: dict[str, float] = field(default_factory=dict)


@dataclass
class Stage:
    """A running sandbox with funded accounts, whose ids are in `traffic.accounts`."""

    plan: Plan
    folder: DataFolder
    port: int
    iso_port: int
    traffic: Traffic
    database: Connection
    report: Report = field(default_factory=Report)
    cash: bytes = b""
    transfers: int = 0
    """How many have been acknowledged."""

    def record(
        self, name: str, per_second: float, *, against: str = "spread", latencies: Measured | None = None
    ) -> None:
        ratio = round(per_second / self.report.baseline[against], 3)
        median_ms, p99_ms = (round(latencies.median_ms, 2), round(latencies.p99_ms, 2)) if latencies else (None, None)
        self.report.trials.append(Trial(name, round(per_second), against, ratio, median_ms, p99_ms))

    async def send(self, requests: Iterator[bytes], *, connections: int = 32) -> list[Any]:
        """Sends every request, and returns the JSON answers in the order in which they came."""
        answers: list[Any] = []
        await drive(
            self.port, requests, connections=connections, on_body=lambda body: answers.append(msgspec.json.decode(body))
        )
        return answers

    async def post(self, path: str, body: object, *, method: str = "POST") -> Any:
        request = self.traffic.post(path.encode(), msgspec.json.encode(body), idempotency_header())
        [answer] = await self.send(iter([method.encode() + request.removeprefix(b"POST")]), connections=1)
        return answer


async def until(is_done: Callable[[], Awaitable[object]], *, what: str, seconds: float = 900) -> None:
    give_up_at = time.monotonic() + seconds
    while not await is_done():
        if time.monotonic() > give_up_at:
            raise SetupError(f"Gave up waiting for {what}.")
        await asyncio.sleep(0.05)
