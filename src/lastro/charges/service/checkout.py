"""The first send, made by the request that committed it, so that most callers get a final answer."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

import msgspec

from lastro.charges.adapters import ADAPTERS
from lastro.charges.model import Attempt, AttemptSummary, Charge, ChargeStatus, Provider, Verdict
from lastro.charges.service.outcomes import Observe
from lastro.charges.service.providers import Providers, dependency_of
from lastro.charges.service.purchases import StartCharge
from lastro.charges.service.recovery import FLOW_KIND, VISIT_SECONDS, visit
from lastro.charges.store import CHARGES
from lastro.flows.dependencies import Dependencies, Dependency
from lastro.flows.model import Flow
from lastro.flows.service import RecordReport
from lastro.telemetry.logs import log_fault
from lastro.values.errors import Problem
from lastro.web.context import Bank

Row = TypeVar("Row")

PATIENCE_SECONDS = 4.0
"""How long a request waits for an outcome before it answers `confirming`."""
_MOST_SENDS = 512
_summaries = msgspec.json.Decoder(list[AttemptSummary]).decode


def _awaits_first_answer(charge: Charge) -> bool:
    last = _summaries(charge.attempts)[-1] if charge.status == ChargeStatus.CONFIRMING else None
    return last is not None and last.outcome == Verdict.UNKNOWN and last.reason is None


async def wait_while(
    is_waiting: Callable[[Row], bool], row: Row, read: Callable[[], Awaitable[Row | None]], *, until: float
) -> Row:
    """For work that the runner does, perhaps in another process."""
    with suppress(Problem):
        while is_waiting(row) and time.monotonic() < until:
            await asyncio.sleep(0.03)
            row = await read() or row
    return row


class Checkout:
    def __init__(self, bank: Bank) -> None:
        self.is_worker = False
        """A process that leaves flows to a worker calls no provider."""
        self._bank = bank
        self._sending = Counter[str]()
        self._sends: set[asyncio.Task[Charge | None]] = set()
        bank.work.push_async_callback(self._stop)

    async def enable(self) -> None:
        self.is_worker = True

    def lease_seconds(self, provider: Provider) -> float | None:
        """None leaves the attempt in the runner's queue, where a provider in trouble is fed slowly."""
        if self.is_worker and self._sending[provider.name] < _MOST_SENDS and self._dependency(provider.name).room:
            return min(VISIT_SECONDS, 2 * provider.timeout_ms / 1000) + 1
        return None

    async def finish(self, start: StartCharge, charge: Charge) -> Charge:
        """The charge when its outcome is known, or when patience runs out. The send goes on without the request."""
        until = time.monotonic() + PATIENCE_SECONDS
        if start.leased:
            self._sends.add(send := asyncio.create_task(self._send(start, *start.leased)))
            send.add_done_callback(self._sends.discard)
            await asyncio.wait([send], timeout=PATIENCE_SECONDS)
            charge = (send.result() if send.done() and not send.cancelled() else None) or charge
        number = charge.number
        return await wait_while(
            _awaits_first_answer, charge, lambda: self._bank.shard.read(CHARGES.by_key, number), until=until
        )

    def _dependency(self, provider: str) -> Dependency:
        return self._bank.get(Dependencies).get(dependency_of(provider), FLOW_KIND.concurrency)

    async def _send(self, start: StartCharge, attempt: Attempt, flow: Flow) -> Charge | None:
        bank, provider = self._bank, start.providers[attempt.provider]
        plan = ADAPTERS[provider.kind].plan(attempt, start.order.tokens[provider.name], start.order)
        self._sending[provider.name] += 1
        try:
            budget = max(VISIT_SECONDS, 2 * provider.timeout_ms / 1000)
            adapter = await bank.get(Providers).visit(provider, now=attempt.created_at, budget_seconds=budget)
            report = await visit(bank, start.providers, adapter, attempt, plan, number=1)
            self._dependency(provider.name).observe(trouble=report.is_trouble)
            await bank.shard.writer.run(RecordReport(flow, report, report.retry_after_seconds or 0))
            return report.transition.result if isinstance(report.transition, Observe) else None
        except Exception as error:  # the lease runs out, and the runner finds out what happened
            if not isinstance(error, Problem):
                log_fault("attempt_failed", error)
            return None
        finally:
            self._sending[provider.name] -= 1

    async def _stop(self) -> None:
        if self._sends:
            _, unfinished = await asyncio.wait(self._sends, timeout=1)
            for send in unfinished:
                send.cancel()
            await asyncio.gather(*unfinished, return_exceptions=True)
