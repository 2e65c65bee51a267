"""Spans for requests, commits, decisions and attempts. They hold names from the code, ids and outcomes, and no more."""

import asyncio
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from msgspec.structs import replace
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Link, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from lastro.flows.model import FLOWS, Outcome
from lastro.monitoring.decisions import Decided, noting, watch_decisions
from lastro.monitoring.labels import dependency_label
from lastro.monitoring.process import outcome_of_command
from lastro.storage.commands import Command, settle
from lastro.storage.draft import Draft
from lastro.telemetry.meters import ERROR, OK, UNKNOWN
from lastro.values.errors import Problem

MOST_SPANS_PER_PARENT = 20
"""A batch has thousands of commands, and its first few show what they all do."""
_MOST_EVENTS = 20
_FLUSH_SECONDS = 3
_FAILURES = frozenset({ERROR, UNKNOWN, Outcome.NOT_EXECUTED})
_W3C = TraceContextTextMapPropagator()


@dataclass
class _Span:
    span: trace.Span

    def set_outcome(self, outcome: str, *, status: int | None = None) -> None:
        self.span.set_attribute("lastro.outcome", str(outcome))
        if status:
            self.span.set_attribute("http.response.status_code", status)
        if outcome in _FAILURES:
            self.span.set_status(StatusCode.ERROR)


@dataclass
class _Ticket:
    """Commands on their way through a commit."""

    commit: trace.Span | None
    """None when whoever submitted them is in no trace."""
    queued_ns: int = field(default_factory=time.time_ns)
    decided: dict[int, Decided] = field(default_factory=dict)
    """By the command's identity. When a commit is tried again, its last decision stands."""


class OtlpTracer:
    def __init__(self, process: str) -> None:
        ours = Resource.create({"service.name": "lastro", "service.instance.id": process})
        self._provider = TracerProvider(resource=ours.merge(OTELResourceDetector().detect()), shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("lastro")
        self._tickets: dict[int, _Ticket] = {}
        self._with_unread_flows: list[Decided] = []
        watch_decisions()

    def close(self) -> None:
        """Sends what is left, without letting a dead collector hold up the stop."""
        flushing = threading.Thread(target=self._provider.shutdown, daemon=True)
        flushing.start()
        flushing.join(_FLUSH_SECONDS)

    def request(self, method: str, route: str, rail: str, traceparent: str | None) -> AbstractContextManager[_Span]:
        attributes = {"http.request.method": method, "http.route": route, "lastro.rail": rail}
        return self._current(f"{method} {route}", SpanKind.SERVER, attributes, traceparent)

    def attempt(self, dependency: str, number: int, traceparent: str | None) -> AbstractContextManager[_Span]:
        attributes = {"lastro.dependency": dependency, "lastro.attempt": number}
        return self._current(f"attempt {dependency_label(dependency)}", SpanKind.CLIENT, attributes, traceparent)

    def queued(self, commands: Sequence[Command[Any]], outcomes: asyncio.Future[list[Any]]) -> None:
        caller = trace.get_current_span()
        # A task that outlives its request inherits the ended span. One left out by sampling passes that choice on.
        is_left_out = caller.get_span_context().is_valid and not caller.get_span_context().trace_flags.sampled
        in_trace = caller.is_recording() or is_left_out
        attributes = {"lastro.commands": len(commands)}
        ticket = _Ticket(self._tracer.start_span("commit", attributes=attributes) if in_trace else None)
        self._tickets.update(dict.fromkeys(map(id, commands), ticket))
        outcomes.add_done_callback(partial(self._answered, ticket, commands))

    def settle(self, draft: Draft, command: Command[Any]) -> Any:
        ticket = self._tickets.get(id(command))
        if ticket is None:  # its caller has gone
            return settle(draft, command)
        mark = draft.mark()
        with noting(draft, command) as decided:
            outcome = settle(draft, command)
        ticket.decided[id(command)] = decided
        if None in decided.ended.values():
            self._with_unread_flows.append(decided)
        for key, before in draft.replaced_since(mark, FLOWS).items():
            flow = draft.get(FLOWS, key)
            if flow and not flow.traceparent:  # a flow that is started again keeps its trace
                traceparent = before.traceparent if before else ticket.commit and _traceparent(ticket.commit)
                if traceparent:
                    draft.put(FLOWS, replace(flow, traceparent=traceparent))
        return outcome

    async def before_write(self, draft: Draft) -> None:
        """A command need not load a flow to end it, and then only the stored row knows its trace."""
        decisions, self._with_unread_flows = self._with_unread_flows, []
        if decisions:
            stored = await FLOWS.by_key(draft.connection, {key for decided in decisions for key in decided.ended})
            for decided in decisions:
                decided.learn(stored)

    @contextmanager
    def _current(
        self, name: str, kind: SpanKind, attributes: dict[str, Any], traceparent: str | None
    ) -> Iterator[_Span]:
        # An exception's message may quote a row, so none is recorded.
        with self._tracer.start_as_current_span(
            name, _context(traceparent), kind, attributes, record_exception=False, set_status_on_exception=False
        ) as span:
            yield _Span(span)

    def _answered(self, ticket: _Ticket, commands: Sequence[Command[Any]], answer: asyncio.Future[list[Any]]) -> None:
        """Decisions become spans only now, when it is known whether they were committed."""
        for command in commands:
            self._tickets.pop(id(command), None)
        results = [] if answer.cancelled() else answer.result()
        for index, (command, result) in enumerate(zip(commands, results, strict=False)):
            if decided := ticket.decided.get(id(command)):
                attributes = _attributes_of(command, result)
                if ticket.commit and ticket.commit.is_recording() and index < MOST_SPANS_PER_PARENT:
                    self._record(decided, trace.set_span_in_context(ticket.commit), attributes)
                self._join_ended_traces(ticket, decided, attributes["lastro.outcome"])
        if ticket.commit:
            outcomes = {outcome_of_command(type(result)) for result in results} or {UNKNOWN}
            _Span(ticket.commit).set_outcome(UNKNOWN if UNKNOWN in outcomes else ERROR if ERROR in outcomes else OK)
            ticket.commit.end()

    def _join_ended_traces(self, ticket: _Ticket, decided: Decided, outcome: str) -> None:
        """An answer that comes apart from the attempt, as on the SPI's stream, still belongs in the flow's trace."""
        if len(decided.ended_traces) > 1:
            for inner in decided.inner:
                self._join_ended_traces(ticket, inner, outcome)
        elif decided.ended_traces:
            flow_context = _context(*decided.ended_traces)
            own = ticket.commit.get_span_context() if ticket.commit else None
            if own is None or own.trace_id != trace.get_current_span(flow_context).get_span_context().trace_id:
                links = [Link(own)] if own else []
                commit = self._tracer.start_span("commit", flow_context, links=links, start_time=ticket.queued_ns)
                self._record(decided, trace.set_span_in_context(commit), {})
                _Span(commit).set_outcome(outcome)
                commit.end()

    def _record(self, decided: Decided, parent: Context, attributes: dict[str, Any]) -> None:
        span = self._tracer.start_span(decided.name, parent, attributes=attributes, start_time=decided.start_ns)
        if decided.events:
            span.set_attribute("lastro.events", decided.events[:_MOST_EVENTS])
        if decided.problem:
            span.set_attribute("lastro.problem", decided.problem)
        for inner in decided.inner[:MOST_SPANS_PER_PARENT]:
            self._record(inner, trace.set_span_in_context(span), {})
        span.end(decided.end_ns)


def _attributes_of(command: Command[Any], result: object) -> dict[str, Any]:
    attributes = {"lastro.outcome": outcome_of_command(type(result))}
    if isinstance(result, Problem):
        attributes["lastro.problem"] = result.code
    elif (command.claim or command.act) and (number := getattr(result, "number", None)):
        attributes["lastro.id"] = command.kind.format(number)
    return attributes


def _context(traceparent: str | None) -> Context:
    """Never the ambient context. `tracestate` and baggage are left out, since a caller may put anything in them."""
    return _W3C.extract({"traceparent": traceparent} if traceparent else {}, Context())


def _traceparent(span: trace.Span) -> str | None:
    carrier: dict[str, str] = {}
    _W3C.inject(carrier, trace.set_span_in_context(span))
    return carrier.get("traceparent")
