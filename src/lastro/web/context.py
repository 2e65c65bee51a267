"""What a context exports, and the running bank that contexts make together."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, TypeVar

from lastro.storage.books.model import Books
from lastro.storage.shard import Shard
from lastro.values.settings import Settings
from lastro.web.events import Publisher
from lastro.web.listeners import Listener
from lastro.web.routing import Route

Service = TypeVar("Service")
Extension = TypeVar("Extension")


@dataclass(frozen=True)
class Job:
    """Work that a process repeats, resting between runs."""

    run: Callable[["Bank"], Awaitable[None]]
    rest_seconds: float
    everywhere: bool = False
    """Whether every process needs it, and before its first request. Otherwise it is a worker's."""


@dataclass(frozen=True)
class OnClockMoved:
    """Told how far ahead a sandbox's clock now is."""

    tell: Callable[["Bank", timedelta], None]


@dataclass(frozen=True)
class Context:
    routes: Sequence[Route] = ()
    sandbox_routes: Sequence[Route] = ()
    events: Mapping[str, Publisher] = field(default_factory=dict)
    """The public event types. All others are internal."""
    books: Books = field(default_factory=Books)
    jobs: Sequence[Job] = ()
    on_open: Sequence[Callable[["Bank"], AbstractAsyncContextManager[object]]] = ()
    """Entered by every process, before its jobs."""
    on_serve: Sequence[Callable[["Bank", Listener], AbstractAsyncContextManager[object]]] = ()
    """Entered by a process that serves the API, for a listener of the context's own."""
    extensions: Sequence[object] = ()
    """Kinds of flow and of case, personal data and the like: the only way from a lower context to a higher one."""


class Bank:
    """One process's view of the bank."""

    def __init__(self, shard: Shard, contexts: Sequence[Context], settings: Settings) -> None:
        self.shard = shard
        self.contexts = contexts
        self.settings = settings
        # When the process stops, work under way ends first, and then the connections that it uses.
        self.work = AsyncExitStack()
        self.connections = AsyncExitStack()
        self.simulator_urls: dict[str, str] = {}
        """In a sandbox, where each simulator listens, by its fault target."""
        self.publishers = {name: publisher for context in contexts for name, publisher in context.events.items()}
        self.routes = [
            route
            for context in contexts
            for route in (*context.routes, *(context.sandbox_routes if settings.sandbox else ()))
        ]
        self._services: dict[Any, Any] = {}
        self._extensions: dict[type, list[Any]] = {}

    def provide(self, service: object) -> None:
        self._services[type(service)] = service

    def get(self, service_type: type[Service]) -> Service:
        """The process's one instance of a service. Unless it was provided, it is made from the bank on first use."""
        if service_type not in self._services:
            self._services[service_type] = service_type(self)  # type: ignore[call-arg]
        service: Service = self._services[service_type]
        return service

    def extensions(self, kind: type[Extension]) -> list[Extension]:
        if kind not in self._extensions:
            self._extensions[kind] = [
                extension
                for context in self.contexts
                for extension in context.extensions
                if isinstance(extension, kind)
            ]
        return self._extensions[kind]
