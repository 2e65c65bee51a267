"""Reads what a loopback receiver got as an OTLP collector would."""

from typing import Any, NamedTuple

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.api import eventually

TRACE, CALLER = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
IN_TRACE = {"traceparent": f"00-{TRACE}-{CALLER}-01"}


class Span(NamedTuple):
    name: str
    trace: str
    id: str
    parent: str
    failed: bool
    attributes: dict[str, Any]
    resource: dict[str, Any]


def _value(value):
    if value.HasField("array_value"):
        return [_value(one) for one in value.array_value.values]
    return getattr(value, value.WhichOneof("value"))


def _attributes(holder):
    return {attribute.key: _value(attribute.value) for attribute in holder.attributes}


class Collector:
    def __init__(self, receiver):
        self._receiver = receiver
        self.environment = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{receiver.port}",
            "OTEL_BSP_SCHEDULE_DELAY": "50",
        }

    @property
    def raw(self):
        return b"".join(received.body for received in self._receiver.received)

    @property
    def spans(self):
        return [
            Span(
                span.name,
                span.trace_id.hex(),
                span.span_id.hex(),
                span.parent_span_id.hex(),
                span.status.code == span.status.STATUS_CODE_ERROR,
                _attributes(span),
                _attributes(of_resource.resource),
            )
            for of_resource in ExportTraceServiceRequest.FromString(self.raw).resource_spans
            for of_scope in of_resource.scope_spans
            for span in of_scope.spans
        ]

    def paths(self, trace=TRACE):
        """Each span of a trace whose ancestors have all arrived, by the names from the root down to it."""
        spans = {span.id: span for span in self.spans if span.trace == trace}
        found = {}
        for span in spans.values():
            names, top = [span.name], span
            while top.parent in spans:
                names.insert(0, (top := spans[top.parent]).name)
            if top.parent in ("", CALLER):
                found[" > ".join(names)] = span
        return found

    async def wait_for(self, ending, trace=TRACE):
        async def arrived():
            return next((span for path, span in self.paths(trace).items() if path.endswith(ending)), None)

        return await eventually(arrived)
