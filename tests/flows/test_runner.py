import asyncio
from datetime import timedelta

import pytest

from lastro.app import CONTEXTS
from lastro.flows import dependencies, runner
from lastro.flows.dependencies import Dependency
from lastro.flows.model import FLOWS, FlowKind, Outcome, Report, new_flow
from lastro.flows.service import ClaimDue, RecordReport, Room
from lastro.storage.commands import Command
from lastro.web.context import Context
from tests.support.api import eventually
from tests.support.bank import running_bank


class Start(Command):
    keys: list
    dependency: str = "test"
    deadline: timedelta | None = None

    def decide(self, draft):
        for key in self.keys:
            draft.put(FLOWS, new_flow(key, self.dependency, 0, due_at=draft.now, deadline=self.deadline))


class Finish(Command):
    key: str

    def decide(self, draft):
        draft.delete(FLOWS, self.key)


def with_kind(attempt, **options):
    kind = FlowKind("test", attempt, **{"timeout_seconds": 20, "backoff_seconds": [0.01]} | options)
    return {"jobs": True, "contexts": [*CONTEXTS, Context(extensions=[kind])]}


def all_finished(bank):
    return lambda: bank.database.fetchval("select count(*) = 0 from flows")


async def test_a_lease_keeps_others_out_and_a_stale_holder_cannot_reschedule(bank):
    writer = bank.shard.writer

    def claim():
        return writer.run(ClaimDue({"test": Room(10, lease_seconds=60)}))

    await writer.run(Start(["a"]))
    [stale], nothing = await asyncio.gather(claim(), claim())
    await bank.advance_clock(60)
    [current] = await claim()
    assert (nothing, current.attempts, current.unknown_sends) == ([], 2, 2)
    await writer.run(RecordReport(stale, Report(Outcome.NOT_EXECUTED), retry_seconds=0))
    assert await claim() == []
    await writer.run(RecordReport(current, Report(Outcome.UNKNOWN), retry_seconds=0))
    [third] = await claim()
    assert third.unknown_sends == 2  # the second attempt's, which stays unknown for good, and its own


async def test_another_process_is_woken_at_once_and_each_flow_runs_once(bank, monkeypatch):
    monkeypatch.setattr(runner, "_LONGEST_WAIT_SECONDS", 1000)
    attempted = []

    async def attempt(inside, flow):
        assert (await inside.shard.read(FLOWS.by_key, flow.key)).leased  # committed before anything is sent
        attempted.append(flow.key)
        return Report(Outcome.SUCCEEDED, Finish(flow.key))

    options = with_kind(attempt)
    async with running_bank(bank.database_url, **options), running_bank(bank.database_url, **options):
        for round_ in range(3):
            await asyncio.sleep(0.2)  # lets the runners fall asleep
            await bank.shard.writer.run(Start([f"{round_}-{n}" for n in range(100)]))
            await eventually(all_finished(bank))
    assert len(attempted) == len(set(attempted)) == 300


async def test_an_attempt_that_hangs_or_breaks_is_unknown_and_is_made_again(database_url):
    seen = []

    async def attempt(_, flow):
        seen.append(flow.unknown_sends)
        if flow.attempts == 1:
            await asyncio.Event().wait()
        return Report(Outcome.SUCCEEDED, Finish(flow.key)) if flow.attempts == 3 else 1 / 0

    async with running_bank(database_url, **with_kind(attempt, timeout_seconds=0.1)) as bank:
        await bank.shard.writer.run(Start(["a"]))
        await eventually(all_finished(bank))
    assert seen == [1, 2, 3]


async def test_a_bulkhead_bounds_each_dependency_apart(database_url):
    running, most = {"test:a": 0, "test:b": 0}, {}

    async def attempt(_, flow):
        running[flow.dependency] += 1
        most[flow.dependency] = max(most.get(flow.dependency, 0), running[flow.dependency])
        await asyncio.sleep(0.1)
        running[flow.dependency] -= 1
        return Report(Outcome.SUCCEEDED, Finish(flow.key))

    async with running_bank(database_url, **with_kind(attempt, concurrency=6)) as bank:
        for name in running:
            await bank.shard.writer.run(Start([f"{name}{n}" for n in range(40)], name))
        await eventually(all_finished(bank))
    assert most == {"test:a": 6, "test:b": 6}


async def test_a_deadline_passes_even_behind_an_open_circuit(database_url):
    attempts = []

    async def attempt(_, flow):
        attempts.append(flow.key)
        return Report(Outcome.NOT_EXECUTED)

    async with running_bank(database_url, **with_kind(attempt, on_deadline=lambda _, flow: Finish(flow.key))) as bank:
        await bank.shard.writer.run(Start([str(n) for n in range(300)], deadline=timedelta(seconds=1)))
        await eventually(all_finished(bank))
    assert 5 <= len(attempts) < 20


async def test_a_stopping_process_hands_its_flows_back(bank):
    started = asyncio.Event()

    async def attempt(*_):
        started.set()
        await asyncio.Event().wait()

    async with running_bank(bank.database_url, **with_kind(attempt)):
        await bank.shard.writer.run(Start(["a"]))
        await started.wait()
    [flow] = await bank.shard.writer.run(ClaimDue({"test": Room(1, 1)}))
    assert flow.unknown_sends == 2


def test_a_circuit_opens_probes_and_closes(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(dependencies.time, "monotonic", lambda: now[0])
    dependency, pauses = Dependency("test", 64), []
    for _ in range(4):
        dependency.observe(trouble=True)
    for _ in range(6):
        assert dependency.room == 1
        dependency.observe(trouble=True)
        assert dependency.room == 0
        pauses.append(dependency.paused_until - now[0])
        now[0] = dependency.paused_until
    assert pauses == [0.5, 1, 2, 4, 5, 5]
    dependency.observe(trouble=False)
    assert dependency.room == 2


def test_backoff_has_jitter_and_its_last_step_repeats():
    kind = FlowKind("test", None, 1, [10, 100])
    assert len({kind.backoff(1) for _ in range(10)}) > 1
    assert [kind.backoff(attempts) for attempts in (1, 2, 9)] == pytest.approx([10, 100, 100], rel=0.25)


async def test_hung_dependencies_that_use_up_the_budget_starve_no_other(database_url, monkeypatch):
    monkeypatch.setattr(runner, "MOST_IN_FLIGHT", 4)
    hung = asyncio.Barrier(5)

    async def attempt(_, flow):
        if flow.dependency == "test:hung":
            await hung.wait()
            await asyncio.Event().wait()
        return Report(Outcome.SUCCEEDED, Finish(flow.key))

    async with running_bank(database_url, **with_kind(attempt, timeout_seconds=1000)) as bank:
        await bank.shard.writer.run(Start(list("abcd"), "test:hung"))
        await hung.wait()
        await bank.shard.writer.run(Start(list("efghij"), "test:sound"))
        await eventually(lambda: bank.database.fetchval("select count(*) = 4 from flows"))
