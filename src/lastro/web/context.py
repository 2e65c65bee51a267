"""What a context exports, and the running bank that contexts make together."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field

import msgspec

from lastro.storage.books.model import Books
from lastro.storage.connections import Connection
from lastro.storage.log import Event
from lastro.storage.shard import Shard
from lastro.storage.tables import Row, Table
from lastro.storage.texts import Described, describe
from lastro.web.routing import Route

Publisher = Callable[[Connection, Sequence[Event]], Awaitable[Sequence[msgspec.Struct]]]
"""Turns stored events into the resources that they show to the outside."""


def publish_rows(
    resource: str, changes: Sequence[str], table: Table[Row], view: Callable[[Described[Row]], msgspec.Struct]
) -> dict[str, Publisher]:
    """Makes `resource.change` events public, for a resource whose events hold its row."""
    decode = msgspec.json.Decoder(table.row_type).decode

    async def publish(connection: Connection, events: Sequence[Event]) -> Sequence[msgspec.Struct]:
        return [view(row) for row in await describe(connection, table, [decode(event.data) for event in events])]

    return {f"{resource}.{change}": publish for change in changes}


@dataclass(frozen=True)
class Job:
    """Work that every server process repeats, resting between runs."""

    run: Callable[[Shard], Awaitable[None]]
    rest_seconds: float


@dataclass(frozen=True)
class Context:
    routes: Sequence[Route] = ()
    events: Mapping[str, Publisher] = field(default_factory=dict)
    """The public event types. All others are internal."""
    books: Books = field(default_factory=Books)
    jobs: Sequence[Job] = ()


class Bank:
    def __init__(self, shard: Shard, contexts: Sequence[Context]) -> None:
        self.shard = shard
        self.contexts = contexts
        self.publishers = {name: publisher for context in contexts for name, publisher in context.events.items()}
