"""Connections to a shard, and what a server must guarantee before Lastro writes to it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import asyncpg

from lastro.storage.programs import OLDEST_VERSION
from lastro.values.errors import SetupError

if TYPE_CHECKING:
    Connection: TypeAlias = asyncpg.Connection[asyncpg.Record] | asyncpg.pool.PoolConnectionProxy[asyncpg.Record]
    Pool: TypeAlias = asyncpg.Pool[asyncpg.Record]
else:
    Connection, Pool = asyncpg.Connection, asyncpg.Pool

CONNECT_TIMEOUT_SECONDS = 5

# These are start-up settings, because a pool's reset would undo a SET.
_SETTINGS = {
    "application_name": "lastro",
    "search_path": "lastro",
    "timezone": "UTC",
    "statement_timeout": "30s",
    "idle_in_transaction_session_timeout": "30s",
    "default_transaction_isolation": "read committed",
    "jit": "off",
    # Keyed reads are planned once, perhaps while a table is still empty; that plan must suit a large one.
    "plan_cache_mode": "force_generic_plan",
    "enable_seqscan": "off",
}

# SQLSTATE classes that blame the server or the connection, whatever the statement held.
_OUTAGE_CLASSES = ("08", "25", "28", "3D", "40", "53", "55", "57", "58", "XX")


def is_outage(error: BaseException) -> bool:
    if isinstance(error, asyncpg.PostgresError):
        return (error.sqlstate or "").startswith(_OUTAGE_CLASSES)
    lost = OSError | asyncpg.InterfaceError | asyncpg.InternalClientError
    return isinstance(error, lost) and not isinstance(error, ValueError)


async def connect(url: str, settings: Mapping[str, str] | None = None) -> Connection:
    return await asyncpg.connect(
        url, timeout=CONNECT_TIMEOUT_SECONDS, server_settings={**_SETTINGS, **(settings or {})}
    )


async def create_pool(url: str) -> Pool:
    async def keep_session(_: Any) -> None:
        """Nothing here sets session state, so the reset's round trip is saved."""

    return await asyncpg.create_pool(
        url, min_size=1, max_size=8, timeout=CONNECT_TIMEOUT_SECONDS, server_settings=_SETTINGS, reset=keep_session
    )


async def require_durability(connection: Connection) -> str:
    """Refuses a server that could lose an acknowledged commit. Returns its `synchronous_commit`."""
    settings = {row["name"]: row["setting"] for row in await connection.fetch("select name, setting from pg_settings")}
    has_standbys = bool(settings["synchronous_standby_names"])
    safe_values = {
        "fsync": ["on"],
        "full_page_writes": ["on"],
        "synchronous_commit": ["on", "remote_apply", *([] if has_standbys else ["local", "remote_write"])],
    }
    for name, safe in safe_values.items():
        if settings[name] not in safe:
            raise SetupError(
                f"This PostgreSQL has {name} = {settings[name]}, so it could lose an acknowledged commit. Set it to on."
            )
    if int(settings["server_version_num"]) < OLDEST_VERSION * 10_000:
        raise SetupError(f"Lastro needs PostgreSQL {OLDEST_VERSION} or newer, not {settings['server_version']}.")
    if settings["server_encoding"] != "UTF8":
        raise SetupError(f"The database's encoding must be UTF8, not {settings['server_encoding']}.")
    if settings["transaction_read_only"] == "on":
        raise SetupError("This PostgreSQL is read-only. Lastro needs the primary.")
    return "remote_apply" if settings["synchronous_commit"] == "remote_apply" else "on"
