"""The shape of lists, and the query parameters that they share."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated, Any, Generic, TypeVar

import msgspec
from msgspec import Meta

from lastro.storage.commands import Resource
from lastro.storage.connections import Connection
from lastro.storage.log import Span
from lastro.storage.paging import Window, cursor_at
from lastro.storage.tables import Conditions, Logged
from lastro.values.clock import Instant
from lastro.values.ids import LAST_POSITION
from lastro.web.calls import Call
from lastro.web.context import Bank
from lastro.web.inputs import MAX_METADATA_FILTERS, Query, Reference, in_utc

View = TypeVar("View")
Found = TypeVar("Found", bound=Resource)


class Page(msgspec.Struct, Generic[View]):
    data: list[View]
    next_cursor: str | None


class PageQuery(Query, kw_only=True):
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100
    cursor: Annotated[str, Meta(max_length=1000, description="The `next_cursor` of the page before.")] | None = None
    start: Instant | None = msgspec.field(name="from", default=None)
    end: Instant | None = msgspec.field(name="to", default=None)

    async def window(self, connection: Connection) -> Window:
        start, end = in_utc("from", self.start), in_utc("to", self.end)
        return await Window.open(connection, cursor=self.cursor, start=start, end=end, limit=self.limit)


class TextQuery(PageQuery, kw_only=True):
    reference: Reference | None = None
    metadata: (
        Annotated[dict[str, str], Meta(max_length=MAX_METADATA_FILTERS, description="As `metadata[key]=value`.")] | None
    ) = None


async def page(
    call: Call,
    query: PageQuery,
    fetch: Callable[[Connection, Window], Awaitable[tuple[Sequence[Found], bool]]],
    view: Callable[[Found], View],
) -> Page[View]:
    """`fetch` returns a page's resources, and whether more follow."""
    async with call.shard.snapshot() as connection:
        found, more = await fetch(connection, await query.window(connection))
        next_cursor = await cursor_at(connection, found[-1].number) if more else None
    return Page([view(resource) for resource in found], next_cursor)


async def page_of_rows(
    call: Call, query: PageQuery, table: Logged[Any], view: Callable[[Any], View], **equal_to: object
) -> Page[View]:
    """A list whose filters are columns. A filter that is None is left out."""
    conditions = Conditions()
    for column, value in equal_to.items():
        conditions.add(f"{column} = {{}}", value)
    return await page(call, query, lambda connection, window: window.rows(connection, table, conditions), view)


async def every_page(
    bank: Bank, fetch: Callable[[Connection, Window], Awaitable[tuple[Sequence[Found], bool]]]
) -> list[Found]:
    """A whole list, read in short transactions."""
    everything: list[Found] = []
    more = True
    while more:
        window = Window(Span(everything[-1].number if everything else 0, LAST_POSITION), 1000)
        async with bank.shard.snapshot() as connection:
            found, more = await fetch(connection, window)
        everything += found
    return everything
