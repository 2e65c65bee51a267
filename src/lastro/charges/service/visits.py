"""Visits to a provider that do not wait for the runner: a request's own first send, and looks that are overdue."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from datetime import timedelta
from functools import partial
from typing import Self

from lastro.charges.service import recovery, refunds
from lastro.charges.service.recovery import VISIT_TIMEOUT_SECONDS
from lastro.flows.dependencies import Dependencies, Dependency
from lastro.flows.model import FLOWS, LEASE_MARGIN_SECONDS, Flow, Outcome, Report, kind_of
from lastro.flows.service import ClaimDue, RecordReport, Room
from lastro.storage.draft import Draft
from lastro.telemetry.logs import log_fault
from lastro.values.errors import Problem
from lastro.web.context import Bank

MOST_VISITS = 512
"""At once, for each provider and process."""
_LONGEST_WAIT = timedelta(seconds=3)
_FIRST_MINUTES = timedelta(minutes=5)
_KINDS = {kind.name: kind for kind in (recovery.FLOW_KIND, refunds.FLOW_KIND)}

_WITH_OVERDUE = """
    select waiting from providers, unnest($1::text[]) flow, lateral (select flow || ':' || name) named (waiting),
        lateral (
            select from flows
            where dependency = waiting and due_at <= (select log_time() - $2::interval)
                and due_at > (select log_time() - $3::interval) and first_due_at > (select log_time() - $3::interval)
            limit 1
        ) overdue
"""
_OVERDUE = "dependency = $1 and due_at <= $2 and due_at > $3 and first_due_at > $3 order by due_at limit $4"


class _ClaimOverdue(ClaimDue):
    @classmethod
    async def load(cls, draft: Draft, commands: Sequence[Self]) -> None:
        due_by, begun_after = draft.now - _LONGEST_WAIT, draft.now - _FIRST_MINUTES
        for command in commands:
            command.due = [
                flow
                for name, room in command.rooms.items()
                for flow in await draft.load_where(FLOWS, _OVERDUE, name, due_by, begun_after, room.attempts)
            ]


class Visits:
    def __init__(self, bank: Bank) -> None:
        self.is_worker = False
        """A process that leaves flows to a worker calls no provider."""
        self._bank = bank
        self._in_flight = Counter[str]()
        self._tasks: set[asyncio.Task[Report | None]] = set()
        bank.work.push_async_callback(self._stop)

    def can_send(self, dependency: str) -> bool:
        return self.is_worker and self._in_flight[dependency] < MOST_VISITS and self._breaker(dependency).room > 0

    def start(self, flow: Flow, visit: Callable[[], Awaitable[Report]]) -> asyncio.Task[Report | None]:
        """For a flow that is already leased. The task gives the report once that is committed."""
        self._in_flight[flow.dependency] += 1
        self._tasks.add(task := asyncio.create_task(self._make(flow, visit)))
        task.add_done_callback(self._tasks.discard)
        return task

    async def start_overdue(self) -> None:
        """An open circuit makes flows take turns. In their first minutes, none waits long for its turn."""
        self.is_worker = True
        async with self._bank.shard.connection() as connection:
            waiting = await connection.fetch(_WITH_OVERDUE, list(_KINDS), _LONGEST_WAIT, _FIRST_MINUTES)
        # Half of the room is kept for first sends.
        rooms = {
            name: Room(room, VISIT_TIMEOUT_SECONDS + LEASE_MARGIN_SECONDS)
            for (name,) in waiting
            if (room := MOST_VISITS // 2 - self._in_flight[name]) > 0
        }
        for flow in await self._bank.shard.writer.execute(_ClaimOverdue(rooms)) if rooms else ():
            self.start(flow, partial(_KINDS[flow.kind].attempt, self._bank, flow))

    def _breaker(self, dependency: str) -> Dependency:
        return self._bank.get(Dependencies).get(dependency, _KINDS[kind_of(dependency)].concurrency)

    async def _make(self, flow: Flow, visit: Callable[[], Awaitable[Report]]) -> Report | None:
        meter = self._bank.shard.writer.meters.attempts[flow.dependency]
        began, outcome = meter.begin(), Outcome.UNKNOWN
        try:
            report = await visit()
            outcome = report.outcome
            self._breaker(flow.dependency).observe(trouble=report.is_trouble)
            await self._bank.shard.writer.run(RecordReport(flow, report, report.retry_after_seconds or 0))
            return report
        except Exception as error:  # the lease runs out, and the runner finds out what happened
            if not isinstance(error, Problem):
                log_fault("attempt_failed", error)
            return None
        finally:
            meter.end(began, outcome)
            self._in_flight[flow.dependency] -= 1

    async def _stop(self) -> None:
        if self._tasks:
            _, unfinished = await asyncio.wait(self._tasks, timeout=1)
            for task in unfinished:
                task.cancel()
            await asyncio.gather(*unfinished, return_exceptions=True)
