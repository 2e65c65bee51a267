from typing import Annotated

import msgspec
from msgspec import Meta

from lastro.ledger.routes.common import READ
from lastro.ledger.service.feed import read_feed
from lastro.storage.books.watch import Alarm, read_alarms, read_checked_position
from lastro.storage.log import Span, read_head
from lastro.storage.paging import Window, cursor_at
from lastro.values.errors import NotFound
from lastro.values.ids import number_of
from lastro.web.calls import Call
from lastro.web.events import EVENT, PublicEvent
from lastro.web.inputs import Id
from lastro.web.pages import PageQuery
from lastro.web.routing import Routes

routes = Routes("Log")


class EventQuery(PageQuery, kw_only=True):
    type: Annotated[str, Meta(max_length=255, examples=["transaction.posted"])] | None = None
    resource: Annotated[Id, Meta(description="The id of the resource whose history to show.")] | None = None


class EventPage(msgspec.Struct):
    data: list[PublicEvent]
    next_cursor: Annotated[str, Meta(description="Never null: ask again with it for what happens next.")]


class Books(msgspec.Struct):
    sound: Annotated[bool, Meta(description="Whether the running check has no alarm raised.")]
    head: Annotated[str, Meta(description="Keep it elsewhere, and give it to `lastro verify --head` later.")]
    head_position: int
    checked_position: int
    alarms: list[Alarm]


@routes.get("/v1/events", scope=READ)
async def list_events(call: Call, query: EventQuery) -> EventPage:
    """Everything that happened, in the order of its commits. Following the cursor misses nothing."""
    durable = await call.shard.durable_position()
    async with call.shard.snapshot() as connection:
        (after, through), limit = await query.window(connection)
        events, position = await read_feed(
            connection,
            Window(Span(after, min(through, durable)), limit),
            call.bank.publishers,
            event_type=query.type,
            subject=None if query.resource is None else number_of(query.resource),
        )
        return EventPage(events, await cursor_at(connection, position))


@routes.get("/v1/events/{id}", scope=READ)
async def get_event(call: Call, id: str) -> PublicEvent:
    position = EVENT.parse(id)
    window = Window(Span(position - 1, min(position, await call.shard.durable_position())), 1)
    async with call.shard.snapshot() as connection:
        events, _ = await read_feed(connection, window, call.bank.publishers)
    if not events:
        raise NotFound
    return events[0]


@routes.get("/v1/books", scope=READ)
async def get_books(call: Call) -> Books:
    """How far the running check of the books has got, and what it has found."""
    async with call.shard.snapshot() as connection:
        head, alarms = await read_head(connection), await read_alarms(connection)
        return Books(not alarms, head.label, head.position, await read_checked_position(connection), alarms)
