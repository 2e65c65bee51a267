from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

import msgspec

from lastro.storage.tables import Logged, Table
from lastro.values.ids import IdKind

RECONCILIATION = IdKind("rec")


class Line(NamedTuple):
    """One movement. Both sides name it by the same reference, and sign its amount the same way."""

    reference: str
    amount: int


class Balances(NamedTuple):
    """At the cut-off, with what was in flight already allowed for."""

    ours: int
    theirs: int


class DiscrepancyKind(StrEnum):
    MISSING_HERE = "missing_here"
    MISSING_THERE = "missing_there"
    DUPLICATED = "duplicated"
    AMOUNT_DIFFERS = "amount_differs"
    BALANCE_DIFFERS = "balance_differs"


class Discrepancy(NamedTuple):
    kind: DiscrepancyKind
    reference: str
    ours: list[int]
    theirs: list[int]

    @property
    def difference(self) -> int:
        return sum(self.theirs) - sum(self.ours)


class Comparison(NamedTuple):
    matched: frozenset[str]
    discrepancies: list[Discrepancy]
    gap: int
    """The sizes of the differences added up, so that opposite errors do not cancel."""


class Reconciliation(msgspec.Struct, frozen=True):
    number: int
    created_at: datetime
    matched: int
    discrepancies: int
    gap: int
    source: str
    period: str


class SeenDiscrepancy(msgspec.Struct, frozen=True):
    key: bytes
    """A keyed digest of all that is known of it."""
    reference: bytes
    """A keyed digest of its source and reference."""
    case_number: int


RECONCILIATIONS = Logged("reconciliations", Reconciliation, kind=RECONCILIATION, resource="reconciliation")
SEEN_DISCREPANCIES = Table("seen_discrepancies", SeenDiscrepancy, key="key")

BALANCE = "(balance)"


def compare(
    ours: Iterable[Line], theirs: Iterable[Line], *, in_flight: Collection[str] = (), balances: Balances | None = None
) -> Comparison:
    """A movement that was in flight at the cut-off may be on either side, or both, and is no discrepancy."""
    sides = defaultdict[str, tuple[list[int], list[int]]](lambda: ([], []))
    for side, lines in enumerate((ours, theirs)):
        for reference, amount in lines:
            sides[reference][side].append(amount)
    matched, discrepancies, excused = set(), [], set(in_flight)
    for reference, (here, there) in sides.items():
        if len(here) == 1 and here == there:
            matched.add(reference)
        elif len(here) + len(there) > 1 or reference not in excused:
            discrepancies.append(Discrepancy(_kind(here, there), reference, here, there))
    if balances:
        # Only what the lines do not already account for.
        if unexplained := balances.theirs - balances.ours - sum(one.difference for one in discrepancies):
            discrepancies.append(Discrepancy(DiscrepancyKind.BALANCE_DIFFERS, BALANCE, [], [unexplained]))
        else:
            matched.add(BALANCE)
    return Comparison(frozenset(matched), discrepancies, sum(abs(one.difference) for one in discrepancies))


def _kind(here: list[int], there: list[int]) -> DiscrepancyKind:
    if len(here) > 1 or len(there) > 1:
        return DiscrepancyKind.DUPLICATED
    if here and there:
        return DiscrepancyKind.AMOUNT_DIFFERS
    return DiscrepancyKind.MISSING_THERE if here else DiscrepancyKind.MISSING_HERE
