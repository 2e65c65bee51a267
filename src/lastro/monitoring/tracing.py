"""Turns traces on when OpenTelemetry's standard variables name a collector. Otherwise none of it is even imported."""

import asyncio
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from lastro.monitoring.process import Process
from lastro.values.errors import SetupError
from lastro.web.context import Bank

_PROTOCOL = "http/protobuf"


def _setting(environment: Mapping[str, str], name: str) -> tuple[str, str]:
    """The variable that decides, and its value. One for traces comes before the general one."""
    specific, general = f"OTEL_EXPORTER_OTLP_TRACES_{name}", f"OTEL_EXPORTER_OTLP_{name}"
    variable = specific if environment.get(specific) else general
    return variable, environment.get(variable, "").strip()


def wants_traces(environment: Mapping[str, str]) -> bool:
    variable, endpoint = _setting(environment, "ENDPOINT")
    disabled = environment.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"
    if not endpoint or disabled or environment.get("OTEL_TRACES_EXPORTER", "").strip().lower() == "none":
        return False
    if not endpoint.lower().startswith(("http://", "https://")):
        raise SetupError(f"{variable} must be a URL, such as http://127.0.0.1:4318.")
    variable, protocol = _setting(environment, "PROTOCOL")
    if protocol not in ("", _PROTOCOL):
        raise SetupError(f"Lastro sends traces as {_PROTOCOL}, usually to port 4318. Unset {variable}, or set it so.")
    return True


@asynccontextmanager
async def tracing(bank: Bank) -> AsyncIterator[None]:
    if not wants_traces(os.environ):
        yield
        return
    from lastro.monitoring.spans import OtlpTracer

    tracer = bank.shard.writer.committer.tracer = OtlpTracer(bank.get(Process).name)
    try:
        yield
    finally:
        bank.shard.writer.committer.tracer = None
        await asyncio.to_thread(tracer.close)
