"""The calls of one visit to a provider. Each leaves its lines for the timeline."""

import time
from collections.abc import Mapping
from datetime import datetime, timedelta
from functools import cache
from typing import Any, TypeVar

import msgspec

from lastro.charges.model import Provider, Reading, Step, Verdict
from lastro.flows.model import Outcome
from lastro.flows.outbound import Answer, Outbound, Silence

Shape = TypeVar("Shape")

_MOST_BYTES = 4 * 1024 * 1024


@cache
def _decoder(shape: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(shape)


def parse(body: bytes | msgspec.Raw, shape: type[Shape]) -> Shape | None:
    try:
        parsed: Shape = _decoder(shape).decode(body)  # type: ignore[arg-type]
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    return parsed


def unanswered(answer: Answer | Silence) -> Reading:
    """The reading of silence, or of an answer that the adapter does not recognise."""
    if isinstance(answer, Answer):
        return Reading(Verdict.UNKNOWN, f"http_{answer.status}")
    return Reading(Verdict.NOT_EXECUTED if answer.outcome == Outcome.NOT_EXECUTED else Verdict.UNKNOWN, answer.cause)


class Wire:
    def __init__(
        self, outbound: Outbound, provider: Provider, base_url: str, *, now: datetime, budget_seconds: float
    ) -> None:
        self.steps: list[Step] = []
        self._outbound = outbound
        self._provider = provider
        self._base_url = base_url
        self._now = now
        self._started = time.monotonic()
        self._ends = self._started + budget_seconds

    @property
    def seconds_spent(self) -> float:
        return time.monotonic() - self._started

    @property
    def now(self) -> datetime:
        return self._now + timedelta(seconds=self.seconds_spent)

    def take_steps(self) -> list[Step]:
        steps, self.steps = self.steps, []
        return steps

    async def call(self, method: str, path: str, body: str | None, headers: Mapping[str, str]) -> Answer | Silence:
        # A process that was frozen past its budget must not wake up and send what was decided long ago.
        seconds = min(self._provider.timeout_ms / 1000, self._ends - time.monotonic())
        if seconds <= 0:
            return Silence(Outcome.NOT_EXECUTED, "out_of_time")
        name = self._provider.name
        self.steps.append(
            Step(self.now, "poll" if method == "GET" else "send", f"{method} {path.partition('?')[0]}", name)
        )
        answer = await self._outbound.request(
            method,
            self._base_url + path,
            None if body is None else body.encode(),
            headers,
            timeout_seconds=seconds,
            most_bytes=_MOST_BYTES,
        )
        detail = f"HTTP {answer.status}" if isinstance(answer, Answer) else answer.cause
        self.steps.append(Step(self.now, "answer", detail, name))
        return answer
