import asyncio
import socket
import sys
import uuid
from contextlib import asynccontextmanager

import pytest

from lastro.flows.model import FLOWS, new_flow
from lastro.monitoring.spans import MOST_SPANS_PER_PARENT
from lastro.monitoring.tracing import wants_traces
from lastro.storage.commands import Command, load_inner
from lastro.values.errors import SetupError
from tests.monitoring.collector import CALLER, IN_TRACE, TRACE
from tests.support.api import item, movement
from tests.support.bank import running_bank
from tests.support.processes import run

ENDPOINT = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:4318"}


@pytest.fixture
def traced_bank(database_url, collector, monkeypatch):
    """Leaving it sends every span."""

    @asynccontextmanager
    async def start(environment=None, **options):
        for name, value in (collector.environment | (environment or {})).items():
            monkeypatch.setenv(name, value)
        async with running_bank(database_url, **options) as bank:
            yield bank

    return start


async def post(api, path, body, headers=IN_TRACE):
    return await api.send("POST", path, json=body, headers={"Idempotency-Key": str(uuid.uuid4())} | headers)


async def test_requests_that_share_a_commit_keep_their_own_traces(traced_bank, collector):
    async with traced_bank() as bank:
        ana, bia = await bank.account(funds=100), await bank.account()
        traces = [f"{number:032x}" for number in range(1, 31)]
        answers = await asyncio.gather(
            *(
                post(bank, "/v1/transfers", movement(ana, bia, 5), {"traceparent": f"00-{trace}-{CALLER}-01"})
                for trace in traces
            )
        )
    assert sorted(answer.status for answer in answers) == [201] * 20 + [422] * 10
    for trace, answer in zip(traces, answers, strict=True):
        request, commit, command = (span for _, span in sorted(collector.paths(trace).items()))
        assert (request.name, commit.name, command.name[:7]) == ("POST /v1/transfers", "commit", "ledger.")
        assert (request.attributes["http.response.status_code"], request.failed) == (answer.status, False)
        assert command.attributes.get("lastro.id") == answer.body.get("id")
        assert command.attributes.get("lastro.problem") == answer.body.get("code")


async def test_a_failure_is_marked_and_spans_hold_nothing_that_was_sent(traced_bank, collector):
    async with traced_bank(jobs=True) as bank:
        details = {"tax_id": "12345678909", "email": "ana@example.com"}
        ana = await bank.customer("Ana Segredo", **details)
        await bank.transfer(await bank.cash(), ana["account_id"], 7654321, description="Segredo", key="Segredo")
        await bank.send("GET", "/v1/accounts/Segredo", headers=IN_TRACE | {"tracestate": "a=Segredo"})
        await bank.get("/v1/customers", tax_id="12345678909")
        await bank.post("/v1/flags", {"name": "rail.transfers", "enabled": False})
        await post(bank, "/v1/transfers", movement(ana["account_id"], await bank.cash(), 1))
        await bank.get("/metrics")
    assert collector.paths()["POST /v1/transfers"].failed
    assert not collector.paths()["GET /v1/accounts/{id}"].failed
    assert "GET /metrics" not in {span.name for span in collector.spans}
    values = str([(span.name, span.attributes) for span in collector.spans])
    assert "7654321" not in values
    for secret in ("Segredo", *details.values(), bank.api_key):
        assert secret.encode() not in collector.raw


async def test_a_batch_shows_only_its_first_commands(traced_bank, collector):
    async with traced_bank() as bank:
        ana, bia = await bank.account(funds=100), await bank.account()
        (await post(bank, "/v1/transfers/batch", {"items": [item(str(n), ana, bia, 1) for n in range(100)]})).ok()
    assert len([span for span in collector.spans if span.trace == TRACE]) == 2 + MOST_SPANS_PER_PARENT


async def test_what_sampling_leaves_out_stays_out_in_the_runner(traced_bank, collector):
    async with traced_bank(jobs=True) as bank:
        left_out = {"traceparent": f"00-{TRACE}-{CALLER}-00"}
        ana = await post(bank, "/v1/customers", {"name": "Ana Souza", "tax_id": "12345678909"}, left_out)
        await bank.wait_until(ana.ok(), "active")
        assert (await post(bank, "/v1/accounts", {"name": "A"}, {"traceparent": "not one"})).status == 201
    names = {span.name.partition(" ")[0] for span in collector.spans}
    assert (collector.paths(), "attempt" in names) == ({}, False)
    assert "POST /v1/accounts" in {span.name for span in collector.spans}


class Begin(Command[None]):
    key: str

    def decide(self, draft):
        draft.put(FLOWS, new_flow(self.key, "errand", 1, due_at=draft.now))


class End(Command[None]):
    key: str
    loads: bool

    @classmethod
    async def load(cls, draft, commands):
        await draft.load(FLOWS, [command.key for command in commands if command.loads])

    def decide(self, draft):
        draft.delete(FLOWS, self.key)


class EndAll(Command[None]):
    ends: list[End]

    @classmethod
    async def load(cls, draft, commands):
        await load_inner(draft, [end for command in commands for end in command.ends])

    def decide(self, draft):
        for end in self.ends:
            end.decide(draft)


async def test_answers_that_come_together_by_another_way_each_join_their_own_trace(traced_bank, collector):
    traces = ["1" * 32, "2" * 32]
    async with traced_bank() as bank:
        writer = bank.shard.writer
        for trace in traces:
            with writer.tracer.request("POST", "/errands", "other", f"00-{trace}-{CALLER}-01"):
                await writer.run(Begin(trace))
        await writer.run(EndAll([End(trace, loads=trace == traces[0]) for trace in traces]))
    for trace in traces:
        names = sorted(span.name for span in collector.spans if span.trace == trace)
        assert names == ["POST /errands", "commit", "commit", "tests.Begin", "tests.End"]
        assert "POST /errands > commit > commit > tests.End" in collector.paths(trace)


async def test_a_dead_collector_stops_no_request(traced_bank):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        dead = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}"}
        async with traced_bank(dead | {"OTEL_EXPORTER_OTLP_TIMEOUT": "1"}) as bank:
            assert await bank.posted(await bank.account(funds=100)) == 100


async def test_without_a_collector_there_is_no_tracer_and_no_import(bank):
    await bank.apply()
    assert bank.shard.writer.tracer is None
    assert await bank.database.fetchval("select count(*) > 0 and count(traceparent) = 0 from flows")
    imports = "import sys, lastro.cli.serving; print([name for name in sys.modules if 'opentelemetry' in name])"
    assert await run(sys.executable, "-c", imports) == (0, "[]\n")


@pytest.mark.parametrize(
    ("environment", "wanted"),
    [
        ({}, False),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": ""}, False),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, False),
        (ENDPOINT, True),
        ({"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "http://127.0.0.1:4318/v1/traces"}, True),
        (
            ENDPOINT | {"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc", "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/protobuf"},
            True,
        ),
        (ENDPOINT | {"OTEL_SDK_DISABLED": "TRUE"}, False),
        (ENDPOINT | {"OTEL_TRACES_EXPORTER": "none"}, False),
    ],
)
def test_the_standard_variables_turn_traces_on(environment, wanted):
    assert wants_traces(environment) is wanted


@pytest.mark.parametrize("wrong", [{"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, {"OTEL_EXPORTER_OTLP_ENDPOINT": "a:4318"}])
def test_a_setting_that_would_lose_every_trace_is_named(wrong):
    with pytest.raises(SetupError, match=next(iter(wrong))):
        wants_traces(ENDPOINT | wrong)
