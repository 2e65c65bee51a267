from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

import msgspec

from lastro.compliance.model import ALERT, SETTING, Alert, Setting
from lastro.compliance.patterns import Operation, Thresholds
from lastro.customers.model import Customer
from lastro.customers.store import CUSTOMERS
from lastro.ledger.store.tables import last_balance
from lastro.storage.connections import Connection
from lastro.storage.log import Span
from lastro.storage.tables import Logged

ALERTS = Logged("compliance_alerts", Alert, kind=ALERT, resource="compliance_alert")
SETTINGS = Logged("compliance_settings", Setting, kind=SETTING, resource="compliance_setting")

# A reversal, and a transaction that it wholly undid, moved nothing.
_OPERATIONS = """
    select e.position, t.position, t.created_at, e.amount, t.type
    from entries e, lateral (select * from transactions where position = e.position - e.line limit 1) t
    where e.account = $1 and e.position + 0 > $2 and e.position + 0 <= $3 and t.reverses is null
      and coalesce((select amount from reversed_totals where transaction = t.position), 0) < abs(e.amount)
    order by e.position + 0 desc limit $4
"""
_LAST_OPERATION_AT = """
    select (select created_at from transactions where position = e.position - e.line)
    from entries e where account = $1 and position + 0 < $2 order by position + 0 desc limit 1
"""
_CLOSING_BALANCES = f"""
    select number, currency, case when starts_with(owner, 'cus_') then 'customer' else kind end,
        coalesce({last_balance("a.number", "<= $2")}, 0)
    from accounts a where number > $1 and number <= $2 order by number limit $3
"""


class ClosingBalance(NamedTuple):
    number: int
    currency: str
    holder: str
    posted: int


async def read_thresholds(connection: Connection) -> Thresholds:
    latest = await SETTINGS.where(connection, "true order by number desc limit 1")
    return msgspec.json.decode(latest[0].thresholds, type=Thresholds) if latest else Thresholds()


async def read_progress(connection: Connection) -> int:
    return int(await connection.fetchval("select position from compliance_progress"))


async def save_progress(connection: Connection, position: int) -> None:
    await connection.execute("update compliance_progress set position = greatest(position, $1)", position)


async def customers_with_entries(connection: Connection, span: Span, *, after: int, limit: int) -> Sequence[Customer]:
    has_entry = """(
        select true from entries where account = customers.account and position + 0 > $2 and position + 0 <= $3
        order by position + 0 limit 1)"""
    return await CUSTOMERS.where(
        connection, f"number > $1 and {has_entry} order by number limit $4", after, *span, limit
    )


async def read_operations(connection: Connection, account: int, span: Span, *, most: int) -> list[Operation]:
    """The latest ones, oldest first."""
    return [Operation(*row) for row in reversed(await connection.fetch(_OPERATIONS, account, *span, most))]


async def last_operation_at(connection: Connection, account: int, *, before: int) -> datetime | None:
    at: datetime | None = await connection.fetchval(_LAST_OPERATION_AT, account, before)
    return at


async def read_closing_balances(connection: Connection, *, after: int, at: int, limit: int) -> list[ClosingBalance]:
    return [ClosingBalance(*row) for row in await connection.fetch(_CLOSING_BALANCES, after, at, limit)]
