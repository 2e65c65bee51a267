"""Brings a database to this release's schema, and refuses one that this process must not use."""

from enum import StrEnum
from pathlib import Path

from lastro.storage.connections import Connection
from lastro.values.errors import SetupError

MIGRATIONS = Path(__file__).with_name("migrations")
_MIGRATION_LOCK = 0x4C41_5354_524F_0002


class Mode(StrEnum):
    SANDBOX = "sandbox"
    LIVE = "live"


def _migrations() -> dict[int, Path]:
    return {int(path.name.partition("_")[0]): path for path in sorted(MIGRATIONS.glob("*.sql"))}


async def migrate(connection: Connection, mode: Mode) -> None:
    """Applies the missing migrations, all or none. Of several processes that start together, one does it."""
    async with connection.transaction():
        await connection.execute("set local statement_timeout = 0")
        await connection.execute("select pg_advisory_xact_lock($1)", _MIGRATION_LOCK)
        version = await _stored_version(connection)
        if version:
            await _require_mode(connection, mode)
        await connection.execute("set local lock_timeout = '10s'")
        await connection.execute("select set_config('lastro.mode', $1, true)", mode)
        for number, path in _migrations().items():
            if number > version:
                await connection.execute(path.read_text(encoding="utf-8"))
                # A migration that older code can run beside has already inserted its row, with a lower `needs`.
                await connection.execute("insert into migrations values ($1, $1) on conflict do nothing", number)


async def require_current(connection: Connection) -> None:
    version = await _stored_version(connection)
    if version == 0:
        raise SetupError("This database holds no Lastro ledger.")
    if version < max(_migrations()):
        raise SetupError("This ledger's schema is older than this release. Run `lastro serve` once to upgrade it.")


async def _stored_version(connection: Connection) -> int:
    # Not to_regclass: the session's catalogue cache can predate the wait for the lock.
    if not await connection.fetchval(
        "select count(*) from pg_tables where (schemaname, tablename) = ('lastro', 'migrations')"
    ):
        return 0
    [(version, needs)] = await connection.fetch("select max(version), max(needs) from lastro.migrations")
    if needs > max(_migrations()):
        raise SetupError(
            f"The database's schema is at version {version}, too new for this release of Lastro, "
            f"which knows versions up to {max(_migrations())}. Upgrade Lastro."
        )
    return int(version)


async def _require_mode(connection: Connection, mode: Mode) -> None:
    stored = await connection.fetchval("select mode from identity")
    if stored != mode:
        advice = "Add --sandbox" if stored == Mode.SANDBOX else "Leave out --sandbox"
        raise SetupError(f"This is {stored} data, and never opens as {mode}. {advice}, or use other data.")
