from lastro.storage.connections import Connection

_UNERASED = """
    select position from texts where erased_by is null and position in (
        select position - line from entries where account = $1
        union all
        select position from events where subject in (
            select $1
            union all select number from holds where source = $1 or destination = $1
            union all select number from blocks where account = $1))
    order by position
"""


async def unerased_positions(connection: Connection, account: int) -> list[int]:
    """Where there is free text about an account: on it, and on its transactions, holds and blocks."""
    return [position for (position,) in await connection.fetch(_UNERASED, account)]
