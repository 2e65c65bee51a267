"""What the core tells a tracer. There is none unless an operator asks for traces, and then `monitoring` gives it."""

import asyncio
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol


class Span(Protocol):
    def set_outcome(self, outcome: str, *, status: int | None = None) -> None: ...


class Tracer(Protocol):
    def request(self, method: str, route: str, rail: str, traceparent: str | None) -> AbstractContextManager[Span]:
        """`route` is the template, since a path may hold a Pix key or a tax id."""

    def attempt(self, dependency: str, number: int, traceparent: str | None) -> AbstractContextManager[Span]:
        """Continues the trace that the flow's row names."""

    def queued(self, commands: Sequence[Any], outcomes: asyncio.Future[list[Any]]) -> None:
        """Called by whoever submits the commands, and so within that caller's span."""

    def settle(self, draft: Any, command: Any) -> Any:
        """Stands in for the writer's own `settle`."""

    async def before_write(self, draft: Any) -> None:
        """The last chance to read the rows that the decisions so far will replace."""
