"""What a context declares so that its part of the books can be checked."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from lastro.storage.connections import Connection
from lastro.storage.log import Span
from lastro.storage.tables import Logged, Table
from lastro.values.ids import IdKind

BOOKS_FOLLOWER = "books"


@dataclass(frozen=True)
class Projection:
    """A table that the log determines, keyed by a resource's number.

    `expected` is SQL for the rows that it should hold, for keys after $1 through $2. Stored rows that fail
    `significant` mean the same as no row.
    """

    table: Table[Any]
    kind: IdKind
    expected: str
    significant: str = "true"

    @classmethod
    def of_events(cls, table: Logged[Any]) -> "Projection":
        """Each row equals the data of its latest event."""
        expected = f"""
            select {table.columns} from (
                select distinct on (subject) data from events
                where subject > $1 and subject <= $2 and starts_with(type, '{table.resource}.')
                order by subject, position desc
            ) latest, json_populate_record(null::{table.name}, data)
        """
        return cls(table, table.kind, expected)


@dataclass(frozen=True)
class Finding:
    message: str
    rebuild: tuple[Projection, int] | None = None
    """The projection and key that mend it. Without one, the record itself is damaged."""


Check = Callable[[Connection, Span], Awaitable[list[Finding]]]


@dataclass(frozen=True)
class Books:
    """Projections are listed after those that they are computed from."""

    chained: Sequence[Table[Any]] = ()
    checks: Sequence[Check] = ()
    projections: Sequence[Projection] = ()
    checkpoints: Sequence[str] = ()
    """SQL that folds the checked positions after $1 through $2 into a projection."""

    def __add__(self, other: "Books") -> "Books":
        return Books(
            (*self.chained, *other.chained),
            (*self.checks, *other.checks),
            (*self.projections, *other.projections),
            (*self.checkpoints, *other.checkpoints),
        )
