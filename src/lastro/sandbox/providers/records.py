"""What a simulated provider remembers. It is a SQLite file, so it outlives a kill and processes can share it."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

Json = dict[str, Any]

KEY_LIFE_SECONDS = 24 * 3600

_SCHEMA = """
    pragma journal_mode = wal;
    pragma synchronous = off;
    create table if not exists objects (id text unique, kind text, tag text, created real, body blob);
    create index if not exists objects_by_tag on objects (tag);
    create table if not exists keys (key text primary key, created real, request blob, status int, body blob);
"""


class Stored(NamedTuple):
    request: bytes
    status: int
    body: bytes


class Records:
    def __init__(self, path: Path) -> None:
        self._path = path

    @cached_property
    def _database(self) -> sqlite3.Connection:
        database = sqlite3.connect(self._path, isolation_level=None)
        database.executescript(_SCHEMA)
        return database

    def close(self) -> None:
        if database := self.__dict__.pop("_database", None):
            database.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._database:
            self._database.execute("begin immediate")
            yield

    def add(self, kind: str, item: Json, *, tag: str | None, now: float) -> Json:
        """`tag` is what it is searched by: the caller's reference, or a refund's payment."""
        row = str(item["id"]), kind, tag, now, msgspec.json.encode(item)
        self._database.execute("insert into objects values (?, ?, ?, ?, ?)", row)
        return item

    def save(self, item: Json) -> None:
        self._database.execute("update objects set body = ? where id = ?", (msgspec.json.encode(item), str(item["id"])))

    def get(self, kind: str, name: str) -> Json | None:
        return next(iter(self._select("id = ? and kind = ?", name, kind)), None)

    def tagged(self, kind: str, tag: str, *, before: float = float("inf")) -> list[Json]:
        return self._select("tag = ? and kind = ? and created <= ? order by rowid", tag, kind, before)

    def between(
        self, kind: str, start: float = 0, end: float = float("inf"), *, offset: int = 0, limit: int = -1
    ) -> list[Json]:
        condition = "kind = ? and created between ? and ? order by rowid limit ? offset ?"
        return self._select(condition, kind, start, end, limit, offset)

    def count(self, kind: str, start: float, end: float) -> int:
        query = "select count(*) from objects where kind = ? and created between ? and ?"
        return int(self._database.execute(query, (kind, start, end)).fetchone()[0])

    def newest(self, kind: str, start: float, end: float, *, after: str | None, limit: int) -> list[Json]:
        older = "rowid < coalesce((select rowid from objects where id = ?), 1 << 62)"
        condition = f"kind = ? and created between ? and ? and {older} order by rowid desc limit ?"
        return self._select(condition, kind, start, end, after, limit)

    def recall(self, key: str, now: float) -> Stored | None:
        query = "select request, status, body from keys where key = ? and created > ?"
        row = self._database.execute(query, (key, now - KEY_LIFE_SECONDS)).fetchone()
        return Stored(*row) if row else None

    def remember(self, key: str, now: float, stored: Stored) -> None:
        self._database.execute("insert or replace into keys values (?, ?, ?, ?, ?)", (key, now, *stored))

    def _select(self, condition: str, *arguments: object) -> list[Json]:
        rows = self._database.execute(f"select body from objects where {condition}", arguments)
        return [msgspec.json.decode(body) for (body,) in rows]
