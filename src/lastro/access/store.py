from collections.abc import Sequence

from lastro.storage.connections import Connection
from lastro.web.calls import Caller


async def read_callers(connection: Connection, digests: list[bytes]) -> dict[bytes, Caller]:
    records = await connection.fetch("select digest, client, scopes from api_keys where digest = any($1)", digests)
    return {digest: Caller(client, frozenset(scopes)) for digest, client, scopes in records}


async def add_api_key(connection: Connection, digest: bytes, *, client: str, scopes: Sequence[str]) -> None:
    await connection.execute(
        "insert into api_keys (digest, client, scopes) values ($1, $2, $3) on conflict do nothing",
        digest,
        client,
        scopes,
    )
