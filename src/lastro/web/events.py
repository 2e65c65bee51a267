"""Events as the outside sees them, in the feed and in webhooks."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta

from lastro.storage.connections import Connection
from lastro.storage.log import Event, Span
from lastro.storage.tables import Logged, Row
from lastro.storage.texts import Described, describe
from lastro.values.clock import Instant
from lastro.values.ids import IdKind

EVENT = IdKind("evt")

Publisher = Callable[[Connection, Sequence[Event]], Awaitable[Sequence[msgspec.Struct]]]
"""Turns stored events into the resources that they show to the outside."""


class PublicEvent(msgspec.Struct):
    id: str
    type: str
    created_at: Instant
    data: Annotated[Any, Meta(description="The resource as the event left it.", extra_json_schema={"type": "object"})]
    reason: Annotated[str, Meta(description="The reason given for the change.")] | None


class Feed(NamedTuple):
    """How other contexts read the public log. The ledger exports it, since its transactions are events too."""

    own_types: Sequence[str]
    types_in_span: Callable[[Connection, Span, Sequence[str]], Awaitable[list[tuple[int, str]]]]
    show: Callable[[Connection, list[int], Mapping[str, Publisher]], Awaitable[dict[int, PublicEvent]]]


def publish_rows(
    table: Logged[Row], changes: Sequence[str], view: Callable[[Described[Row]], msgspec.Struct]
) -> dict[str, Publisher]:
    """Makes these changes of a resource public."""
    decode = msgspec.json.Decoder(table.row_type).decode

    async def publish(connection: Connection, events: Sequence[Event]) -> Sequence[msgspec.Struct]:
        return [view(row) for row in await describe(connection, table, [decode(event.data) for event in events])]

    return {f"{table.resource}.{change}": publish for change in changes}
