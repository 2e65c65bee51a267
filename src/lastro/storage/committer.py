"""One commit: lock, load, decide, write. What goes wrong becomes an outcome that says whether anything happened."""

import asyncio
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import asyncpg

from lastro.storage.bulk_writes import BulkWrites
from lastro.storage.caches import Caches
from lastro.storage.commands import Command, load_all, settle
from lastro.storage.connections import Connection, connect, is_outage, require_durability
from lastro.storage.draft import Draft
from lastro.storage.log import COMMITS, Commit
from lastro.telemetry.logs import log, log_fault
from lastro.values.errors import InternalError, OutcomeUnknown, SetupError, Unavailable

WRITER_LOCK = 0x4C41_5354_524F_0001

# The lock is taken in a statement of its own: one that also read would see the world as it was before its wait.
_BEGIN = f"begin isolation level read committed; select pg_advisory_xact_lock({WRITER_LOCK})"
_READ_HEAD = f"select {COMMITS.columns}, log_time() from commits order by position desc limit 1"
# Gives the transaction something to flush and replicate, so that its COMMIT vouches for everything before it.
_BARRIER = "select pg_logical_emit_message(true, 'lastro', '')"
# No timeout catches a client frozen in the middle of a message. A holder that waits for standbys is left alone: ending
# it would show everyone a commit that exists only here.
_END_FROZEN_HOLDER = f"""
    select pg_terminate_backend(pid) from pg_locks join pg_stat_activity using (pid)
    where locktype = 'advisory' and granted and datname = current_database()
      and (classid::bigint << 32 | objid::bigint) = {WRITER_LOCK}
      and wait_event is distinct from 'SyncRep' and state_change < clock_timestamp() - interval '3 seconds'
"""
_FIRST_SLICE = 150
_TICK = timedelta(microseconds=1)


class Committer:
    def __init__(self, url: str, *, synchronous_commit: str, timeout_seconds: float) -> None:
        self.confirmed: Commit | None = None
        """A head known to be as durable as an acknowledged commit. Others may be visible and yet only local."""
        self._url = url
        # Pinned, so that a reload of the server's configuration cannot weaken a running writer.
        self._settings = {"synchronous_commit": synchronous_commit, "lock_timeout": "1s"}
        self._timeout_seconds = timeout_seconds
        self._connection: Connection | None = None
        self._caches = Caches()
        self._bulk_writes = BulkWrites({})
        self._in_outage = False

    async def commit(self, commands: Sequence[Command[Any]]) -> list[Any]:
        """Returns an outcome for each command, and never raises."""
        try:
            outcomes = await self._attempt(commands)
        except Exception as error:
            self._caches.drop()
            self.close()  # which also rolls back
            if isinstance(error, OutcomeUnknown):
                log.error("commit_outcome_unknown", commands=len(commands))
                return [OutcomeUnknown() for _ in commands]
            if is_outage(error) or isinstance(error, SetupError):
                self._report_outage(error)
                return [Unavailable() for _ in commands]
            return await self._isolate(commands, error)
        self._in_outage = False
        return outcomes

    def close(self) -> None:
        if self._connection:
            self._connection.terminate()
            self._connection = None

    async def _isolate(self, commands: Sequence[Command[Any]], error: Exception) -> list[Any]:
        """Some command's data broke the commit. Halving finds it, and lets the others through."""
        if len(commands) <= 1:
            log_fault("command_failed", error)
            return [InternalError() for _ in commands]
        middle = len(commands) // 2
        first = await self.commit(commands[:middle])
        if isinstance(first[-1], Unavailable | OutcomeUnknown):  # later commands must not overtake these
            return first + [Unavailable() for _ in commands[middle:]]
        return first + await self.commit(commands[middle:])

    async def _attempt(self, commands: Sequence[Command[Any]]) -> list[Any]:
        connection = self._connection
        is_new = connection is None or connection.is_closed()
        if connection is None or is_new:
            connection = self._connection = await connect(self._url, self._settings)
        # The deadline drops the socket. Cancelling instead would end a COMMIT's wait for standbys.
        deadline = asyncio.get_running_loop().call_later(self._timeout_seconds, connection.terminate)
        try:
            if is_new:
                await require_durability(connection)
                self._bulk_writes = await BulkWrites.prepare(connection)
            await self._lock(connection)
            return await self._decide_and_write(connection, commands)
        finally:
            deadline.cancel()

    async def _lock(self, connection: Connection) -> None:
        while True:  # until the deadline closes the connection
            try:
                await connection.execute(_BEGIN)
                return
            except asyncpg.LockNotAvailableError:
                await connection.execute("rollback")
                if await connection.fetchval(_END_FROZEN_HOLDER):
                    log.warning("frozen_writer_ended")

    async def _decide_and_write(self, connection: Connection, commands: Sequence[Command[Any]]) -> list[Any]:
        [(*columns, clock)] = await connection.fetch(_READ_HEAD)
        head = Commit(*columns)
        await self._caches.catch_up(connection, head)
        draft = Draft(connection, head=head, now=max(clock, head.created_at + _TICK), caches=self._caches)
        await load_all(draft, commands)
        outcomes, has_changes = await self._decide_in_slices(connection, draft, commands)
        if not has_changes:  # what was read, a replay above all, may be a commit that no standby has
            await connection.execute(_BARRIER)
        try:
            await connection.execute("commit")
        except Exception as error:
            if has_changes:
                raise OutcomeUnknown from error
            raise
        self.confirmed = draft.head
        self._caches.keep(draft.head, draft.rows)
        return outcomes

    async def _decide_in_slices(
        self, connection: Connection, draft: Draft, commands: Sequence[Command[Any]]
    ) -> tuple[list[Any], bool]:
        """Decides each slice while the database writes the one before. Writing is the slower, so slices grow."""
        outcomes: list[Any] = []
        writing: asyncio.Future[str] | None = None
        size = _FIRST_SLICE
        while len(outcomes) < len(commands):
            outcomes += [settle(draft, command) for command in commands[len(outcomes) : len(outcomes) + size]]
            size *= 2
            if writes := draft.take_writes() if len(outcomes) < len(commands) else draft.take_last_writes():
                statement = self._bulk_writes.statement(writes)
                if writing:
                    await writing
                writing = asyncio.ensure_future(connection.execute(*statement))
                await asyncio.sleep(0)  # sends it
        if writing:
            await writing
        return outcomes, writing is not None

    def _report_outage(self, error: Exception) -> None:
        if not self._in_outage:
            log.error(
                "database_unavailable", cause=str(error) if isinstance(error, SetupError) else type(error).__name__
            )
        self._in_outage = True
