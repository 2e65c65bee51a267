"""Notes which commands a command decides within its own, such as a Pix's risk check and hold.

Commands call each other's `decide` directly. So that this costs nothing without traces, those methods are wrapped when
tracing starts, in the way that OpenTelemetry's instrumentors wrap a library.
"""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import wraps
from inspect import isfunction
from typing import Any

from lastro.flows.model import FLOWS, Flow
from lastro.monitoring.labels import name_of
from lastro.storage.commands import Command
from lastro.storage.draft import Draft
from lastro.values.errors import Problem


@dataclass
class Decided:
    command: Command[Any]
    start_ns: int = field(default_factory=time.time_ns)
    end_ns: int = 0
    inner: list["Decided"] = field(default_factory=list)
    events: list[str] = field(default_factory=list)
    ended: dict[str, Flow | None] = field(default_factory=dict)
    """The flows that it ended, by key. None is one that it never loaded."""
    problem: str | None = None
    """A code or a class's name. Never a message, which may quote a row."""

    @property
    def name(self) -> str:
        return name_of(type(self.command))

    @property
    def ended_traces(self) -> set[str]:
        return {flow.traceparent for flow in self.ended.values() if flow and flow.traceparent}

    def learn(self, stored: Mapping[str, Flow]) -> None:
        self.ended = {key: flow or stored.get(key) for key, flow in self.ended.items()}
        for inner in self.inner:
            inner.learn(stored)


# A decision never waits, so there is one stack of them however many banks the process has.
_deciding: list[Decided] = []


@contextmanager
def noting(draft: Draft, command: Command[Any]) -> Iterator[Decided]:
    decided, mark = Decided(command), draft.mark()
    if _deciding:
        _deciding[-1].inner.append(decided)
    _deciding.append(decided)
    try:
        yield decided
    except Exception as error:
        decided.problem = error.code if isinstance(error, Problem) else type(error).__name__
        raise
    else:
        decided.events = [event.type for event in draft.events_since(mark)]
        changed = draft.replaced_since(mark, FLOWS)
        decided.ended = {key: before for key, before in changed.items() if not draft.get(FLOWS, key)}
    finally:
        decided.end_ns = time.time_ns()
        _deciding.pop()


def watch_decisions(kind: type[Any] = Command) -> None:
    for name, method in list(vars(kind).items()):
        if name.partition("_")[0] == "decide" and isfunction(method) and not hasattr(method, "__wrapped__"):
            setattr(kind, name, _noted(method))
    for subclass in kind.__subclasses__():
        watch_decisions(subclass)


def _noted(decide: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(decide)
    def decide_and_note(command: Command[Any], draft: Draft, *arguments: Any, **options: Any) -> Any:
        if not _deciding or _deciding[-1].command is command:
            return decide(command, draft, *arguments, **options)
        with noting(draft, command):
            return decide(command, draft, *arguments, **options)

    return decide_and_note
