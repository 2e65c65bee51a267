"""A commit's state in memory: the rows it loaded, the rows it will write, and how to undo each change."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import datetime
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import astuple

from lastro.storage.caches import Caches
from lastro.storage.connections import Connection
from lastro.storage.log import COMMITS, ENCODING, EVENTS, Commit, Event, chain_hash
from lastro.storage.tables import Kept, Keyed, Row, Table, Values
from lastro.storage.texts import NO_TEXT, TEXTS, Text, TextRow
from lastro.values.clock import banking_day
from lastro.values.errors import NotFound
from lastro.values.ids import IdKind

Mark = tuple[int, int]


class Draft:
    def __init__(self, connection: Connection, *, head: Commit, now: datetime, caches: Caches) -> None:
        self.connection = connection
        """For loads. A decision never waits."""
        self.now = now
        self.today = banking_day(now)
        self.caches = caches
        self.next_position = head.position + 1
        self.rows: defaultdict[Keyed[Any], dict[Any, Any]] = defaultdict(dict)
        """Loaded rows by key. None is a row known not to exist."""
        self._head = head
        self._appended: defaultdict[Table[Any], list[Values]] = defaultdict(list)
        self._changed: defaultdict[Table[Any], list[Any]] = defaultdict(list)
        self._undo: list[Callable[[], object]] = []

    async def load(self, table: Table[Row], keys: Iterable[object]) -> None:
        rows = self.rows[table]
        if missing := dict.fromkeys(key for key in keys if key not in rows):
            rows.update(missing | await table.by_key(self.connection, missing))

    def get(self, keyed: Keyed[Kept], key: object) -> Kept | None:
        """A key that was not loaded raises KeyError: that is a bug, and must never read as "not found"."""
        row: Kept | None = self.rows[keyed][key]
        return row

    def find(self, keyed: Keyed[Kept], key: object) -> Kept:
        """A row that a request's path names."""
        row = self.get(keyed, key)
        if row is None:
            raise NotFound
        return row

    def text(self, position: int) -> Text:
        """The text at a position that was loaded from TEXTS, or appended to this draft."""
        row = self.get(TEXTS, position)
        return row.text() if row else NO_TEXT

    def remember(self, keyed: Keyed[Kept], key: object, row: Kept) -> None:
        """Changes what later decisions read. It writes nothing."""
        rows = self.rows[keyed]
        self._undo.append(partial(rows.__setitem__, key, rows.get(key)))
        rows[key] = row

    def put(self, table: Table[Row], row: Row) -> None:
        """Inserts or replaces a row."""
        key = table.key_of(row)
        self.remember(table, key, row)
        changed = self._changed[table]
        changed.append(key)
        self._undo.append(changed.pop)

    def append(self, table: Table[Row], row: Row) -> None:
        """Inserts a row that will never change."""
        appended = self._appended[table]
        appended.append(astuple(row))
        self._undo.append(appended.pop)

    def append_text(self, position: int, kind: IdKind, text: Text) -> bytes | None:
        """Stores free text, and returns the digest that stands for it in the chain."""
        if text is NO_TEXT or text == NO_TEXT:
            return None
        row = TextRow.of(position, kind.prefix, text)
        self.remember(TEXTS, position, row)
        self.append(TEXTS, row)
        return row.digest()

    def emit(
        self, event_type: str, kind: IdKind, subject: int, data: object, *, account: int | None, text: Text = NO_TEXT
    ) -> None:
        position = self.next_position
        self.next_position += 1
        digest = self.append_text(position, kind, text)
        encoded = msgspec.json.encode(data).decode()
        self.append(EVENTS, Event(position, self.now, subject, account, event_type, encoded, digest))

    def mark(self) -> Mark:
        return len(self._undo), self.next_position

    def rewind(self, mark: Mark) -> None:
        changes, self.next_position = mark
        while len(self._undo) > changes:
            self._undo.pop()()

    @property
    def has_changes(self) -> bool:
        return bool(self._undo)

    async def write(self) -> Commit:
        """Sends the changes to the database, and returns the head that they make."""
        head = self._head
        position = self.next_position - 1
        if position > head.position:
            chained = {table.name: rows for table, rows in self._appended.items() if table.chained}
            head = Commit(position, self.now, ENCODING, chain_hash(head.hash, position, self.now, chained))
            self.append(COMMITS, head)
        for table, rows in self._appended.items():
            if rows:
                await table.insert(self.connection, rows)
        for table, keys in self._changed.items():
            if keys:
                await table.upsert(self.connection, (self.rows[table][key] for key in dict.fromkeys(keys)))
        return head
