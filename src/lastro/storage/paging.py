"""Lists, oldest first. Rows become visible in the order of their positions, so a cursor never skips one."""

import base64
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Annotated, NamedTuple, TypeVar

import msgspec

from lastro.storage.connections import Connection
from lastro.storage.log import Span, commit_holding, position_before
from lastro.storage.tables import Conditions, Row, Table
from lastro.storage.texts import Described, describe
from lastro.values.errors import InvalidRequest
from lastro.values.ids import LAST_POSITION

Item = TypeVar("Item")

PAGE_WEIGHT = 20_000
"""A page of heavy items ends early, at about this many entries."""

# A position and a hash for each shard. The hash exposes a cursor from another ledger, or from an undone history.
_Cursor = tuple[tuple[Annotated[int, msgspec.Meta(ge=0, le=LAST_POSITION)], bytes]]


async def cursor_at(connection: Connection, position: int) -> str:
    commit = await commit_holding(connection, position)
    cursor: _Cursor = ((position, commit.hash[:8] if commit else b""),)
    return base64.urlsafe_b64encode(msgspec.msgpack.encode(cursor)).decode().rstrip("=")


async def position_of(connection: Connection, cursor: str) -> int:
    try:
        [(position, hash_start)] = msgspec.msgpack.decode(base64.urlsafe_b64decode(cursor + "=="), type=_Cursor)
    except (ValueError, msgspec.DecodeError):
        raise InvalidRequest("`cursor` must be a `next_cursor` from an earlier page.", field="cursor") from None
    commit = await commit_holding(connection, position)
    if commit is None or commit.hash[:8] != hash_start:
        raise InvalidRequest("`cursor` is from another ledger, or from a history that a restore undid.", field="cursor")
    return position


class Window(NamedTuple):
    """What a page asks for."""

    span: Span
    limit: int

    @classmethod
    async def open(
        cls, connection: Connection, *, cursor: str | None, start: datetime | None, end: datetime | None, limit: int
    ) -> "Window":
        after = await position_of(connection, cursor) if cursor else 0
        if start:
            after = max(after, await position_before(connection, start))
        return cls(Span(after, await position_before(connection, end) if end else LAST_POSITION), limit)

    def restrict(self, conditions: Conditions, column: str) -> str:
        """Completes a query's conditions. It asks for one row more than the limit, to learn whether a page follows."""
        conditions.add(f"{column} > {{}} and {column} <= {{}}", *self.span)
        return f"{conditions} order by {column} limit {self.limit + 1}"

    def fit(self, rows: Sequence[Item], weight_of: Callable[[Item], int] = lambda _: 1) -> tuple[Sequence[Item], bool]:
        """The rows that make the page, and whether any were left for the next."""
        weight = count = 0
        while count < min(len(rows), self.limit) and weight < PAGE_WEIGHT:
            weight += weight_of(rows[count])
            count += 1
        return rows[:count], count < len(rows)

    async def described(
        self, connection: Connection, table: Table[Row], conditions: Conditions
    ) -> tuple[Sequence[Described[Row]], bool]:
        rows, more = await self.rows(connection, table, conditions)
        return await describe(connection, table, rows), more

    async def rows(
        self, connection: Connection, table: Table[Row], conditions: Conditions
    ) -> tuple[Sequence[Row], bool]:
        return self.fit(await table.where(connection, self.restrict(conditions, table.key), *conditions.arguments))
