"""Claims due flows under a lease, makes their attempts, and records what each found."""

import asyncio
import time
from collections import Counter
from contextlib import suppress

from lastro.flows.dependencies import FIRST_WINDOW, Dependencies, Dependency
from lastro.flows.model import FLOWS, LEASE_MARGIN_SECONDS, Flow, FlowKind, Outcome, Report, kind_of
from lastro.flows.service import ClaimDue, PassDeadline, RecordReport, Room
from lastro.storage.signals import FLOW_STARTED, wait_for
from lastro.storage.writer import Priority
from lastro.telemetry.logs import log_fault
from lastro.values.errors import OutcomeUnknown, Problem, Unavailable
from lastro.web.context import Bank

MOST_IN_FLIGHT = 1000
"""For each kind of flow. A dependency gets its first few attempts even beyond that, so hung ones starve nobody."""
_LONGEST_WAIT_SECONDS = 1.0
_DEADLINES_AT_ONCE = 250

# One index probe per dependency, however many flows wait behind each.
_SECONDS_UNTIL_DUE = """
    with recursive earliest as (
        (select dependency, due_at from flows order by dependency, due_at limit 1)
        union all
        select next.* from earliest, lateral (
            select dependency, due_at from flows where dependency > earliest.dependency
            order by dependency, due_at limit 1
        ) next)
    select dependency, extract(epoch from due_at - (select log_time()))::float8 from earliest order by due_at
"""


class Runner:
    def __init__(self, bank: Bank) -> None:
        self._bank = bank
        self._kinds = {kind.name: kind for kind in bank.extensions(FlowKind)}
        self._dependencies = bank.get(Dependencies)
        self._attempts: set[asyncio.Task[None]] = set()
        self._in_flight = Counter[str]()
        self._wake = bank.shard.signals.subscribe(FLOW_STARTED)
        bank.work.push_async_callback(self._stop)

    async def run(self) -> None:
        while True:
            self._wake.clear()
            await wait_for(self._wake, seconds=await self.start_due())

    async def start_due(self) -> float:
        """Starts what is due and has room. Returns the seconds until something else may be."""
        async with self._bank.shard.connection() as connection:
            waiting = await connection.fetch(_SECONDS_UNTIL_DUE)
        rooms: dict[str, Room] = {}
        taken = self._in_flight.copy()
        wait_seconds = _LONGEST_WAIT_SECONDS
        for name, seconds in waiting:
            if kind := self._kinds.get(kind_of(name)):  # a newer release's flows are left to it
                dependency = self._dependencies.get(name, kind.concurrency)
                seconds = max(seconds, dependency.paused_until - time.monotonic())
                allowed = max(MOST_IN_FLIGHT - taken[kind.name], FIRST_WINDOW - dependency.in_flight, 0)
                if seconds > 0:
                    wait_seconds = min(wait_seconds, seconds)
                elif room := min(dependency.room, allowed):
                    rooms[name] = Room(room, kind.timeout_seconds + LEASE_MARGIN_SECONDS)
                    taken[kind.name] += room
        if not rooms:
            return wait_seconds
        for flow in await self._bank.shard.writer.execute(ClaimDue(rooms)):
            self._dependency_of(flow).in_flight += 1
            self._in_flight[flow.kind] += 1
            self._attempts.add(attempt := asyncio.create_task(self._attempt(flow)))
            attempt.add_done_callback(self._attempts.discard)
        return 0

    async def pass_deadlines(self) -> None:
        """Apart from attempts, so that an open circuit delays no deadline."""
        while True:
            async with self._bank.shard.connection() as connection:
                condition = "deadline_at <= (select log_time()) and split_part(dependency, ':', 1) = any($1)"
                late = await FLOWS.where(
                    connection, f"{condition} order by deadline_at limit {_DEADLINES_AT_ONCE}", list(self._kinds)
                )
            commands = [
                PassDeadline(flow.key, on_deadline(self._bank, flow) if on_deadline else None)
                for flow in late
                for on_deadline in [self._kinds[flow.kind].on_deadline]
            ]
            if not commands or any(await self._bank.shard.writer.submit(commands, priority=Priority.BULK)):
                return

    def _dependency_of(self, flow: Flow) -> Dependency:
        return self._dependencies.get(flow.dependency, self._kinds[flow.kind].concurrency)

    async def _attempt(self, flow: Flow) -> None:
        if tracer := self._bank.shard.writer.tracer:
            with tracer.attempt(flow.dependency, flow.attempts, flow.traceparent) as span:
                span.set_outcome(await self._attempt_and_record(flow))
        else:
            await self._attempt_and_record(flow)

    async def _attempt_and_record(self, flow: Flow) -> Outcome:
        kind, dependency = self._kinds[flow.kind], self._dependency_of(flow)
        meter = self._bank.shard.writer.meters.attempts[flow.dependency]
        began = meter.begin()
        try:
            async with asyncio.timeout(kind.timeout_seconds):
                report = await kind.attempt(self._bank, flow)
        except asyncio.CancelledError:  # the process is stopping: hand the flow back, rather than sit out its lease
            report = Report(Outcome.UNKNOWN, retry_after_seconds=0)
        except Exception as error:
            if not isinstance(error, TimeoutError | Unavailable | OutcomeUnknown):
                log_fault("attempt_failed", error)
            report = Report(Outcome.UNKNOWN)
        meter.end(began, report.outcome)
        dependency.in_flight -= 1
        self._in_flight[flow.kind] -= 1
        dependency.observe(trouble=report.is_trouble)
        self._wake.set()
        retry_seconds = (
            kind.backoff(flow.attempts) if report.retry_after_seconds is None else report.retry_after_seconds
        )
        with suppress(Problem):  # then the lease runs out, and the attempt is made again
            await self._bank.shard.writer.run(RecordReport(flow, report, retry_seconds))
        self._wake.set()
        return report.outcome

    async def _stop(self) -> None:
        if self._attempts:
            _, unfinished = await asyncio.wait(self._attempts, timeout=1)
            for attempt in unfinished:
                attempt.cancel()
            await asyncio.gather(*unfinished, return_exceptions=True)
