"""The warning signs that monitoring looks for. Each returns the operations that show it. Nothing here does I/O."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta
from enum import StrEnum
from itertools import accumulate
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta

from lastro.values.money import Amount

LOOKBACK = timedelta(days=30)

Share = Annotated[float, Meta(gt=0, le=1)]
Count = Annotated[int, Meta(ge=1, le=1000)]
Days = Annotated[int, Meta(ge=1, le=30)]


class Pattern(StrEnum):
    STRUCTURING = "structuring"
    PASS_THROUGH = "pass_through"
    DORMANT = "dormant_account"
    INCOME = "income_mismatch"
    MANUAL = "manual"


class Thresholds(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    """The regulation leaves these numbers to each bank. Whatever is left out takes its default."""

    structuring_marks: Annotated[tuple[Amount, ...], Meta(max_length=10)] = (10_000_00, 50_000_00)
    structuring_share: Annotated[Share, Meta(description="From this share of a mark up, it is just under.")] = 0.9
    structuring_count: Count = 3
    structuring_days: Days = 7
    pass_through_amount: Amount = 10_000_00
    pass_through_credits: Count = 3
    pass_through_share: Share = 0.9
    pass_through_hours: Annotated[int, Meta(ge=1, le=720)] = 24
    dormant_days: Annotated[int, Meta(ge=31, le=3650)] = 180
    waking_amount: Amount = 10_000_00
    waking_days: Days = 7
    income_times: Annotated[float, Meta(ge=1, le=1000)] = 5
    income_floor: Annotated[Amount, Meta(description="Monthly credits up to this fit any income.")] = 20_000_00
    undeclared_income: Annotated[Amount, Meta(description="Presumed of a person who declared none.")] = 10_000_00


class Operation(NamedTuple):
    position: int
    transaction: int
    at: datetime
    amount: int
    """Positive for a credit."""
    type: str


class Activity(NamedTuple):
    operations: Sequence[Operation]
    """Oldest first."""
    quiet_since: datetime
    """The time of the operation before these, or of the account's opening."""
    monthly_income: int | None
    """None when there is nothing to compare with."""

    def after(self, position: int) -> "Activity":
        earlier = [one for one in self.operations if one.position <= position]
        return Activity(self.operations[len(earlier) :], earlier[-1].at if earlier else self.quiet_since, self[2])


def _windows(operations: Sequence[Operation], length: timedelta) -> Iterator[tuple[int, int]]:
    """For each operation, the slice of those from it until `length` later."""
    times = [one.at for one in operations]
    return ((start, bisect_left(times, at + length)) for start, at in enumerate(times))


def structuring(activity: Activity, limits: Thresholds) -> Sequence[Operation]:
    for mark in limits.structuring_marks:
        for sign in (1, -1):
            near = [one for one in activity.operations if limits.structuring_share * mark <= sign * one.amount < mark]
            for start, end in _windows(near, timedelta(days=limits.structuring_days)):
                if end - start >= limits.structuring_count:
                    return near[start:end]
    return ()


def pass_through(activity: Activity, limits: Thresholds) -> Sequence[Operation]:
    """Several credits, nearly all gone within hours. A salary that is moved on is only one credit."""
    operations = activity.operations
    came = [0, *accumulate(max(0, one.amount) for one in operations)]
    went = [0, *accumulate(max(0, -one.amount) for one in operations)]
    credits = [0, *accumulate(int(one.amount > 0) for one in operations)]
    for start, end in _windows(operations, timedelta(hours=limits.pass_through_hours)):
        inflow = came[end] - came[start]
        if (
            operations[start].amount > 0
            and inflow >= limits.pass_through_amount
            and credits[end] - credits[start] >= limits.pass_through_credits
            and went[end] - went[start] >= limits.pass_through_share * inflow
        ):
            return operations[start:end]
    return ()


def dormant(activity: Activity, limits: Thresholds) -> Sequence[Operation]:
    operations, before = activity.operations, activity.quiet_since
    for start, end in _windows(operations, timedelta(days=limits.waking_days)):
        if operations[start].at - before >= timedelta(days=limits.dormant_days):
            waking = operations[start:end]
            if max(credited(waking), -sum(min(0, one.amount) for one in waking)) >= limits.waking_amount:
                return waking
        before = operations[start].at
    return ()


def income_mismatch(activity: Activity, limits: Thresholds) -> Sequence[Operation]:
    if activity.monthly_income is None:
        return ()
    credits = [one for one in activity.operations if one.amount > 0]
    came = [0, *accumulate(one.amount for one in credits)]
    most = max(limits.income_floor, limits.income_times * activity.monthly_income)
    return next(
        (credits[start:end] for start, end in _windows(credits, LOOKBACK) if came[end] - came[start] > most), ()
    )


def credited(operations: Sequence[Operation]) -> int:
    return sum(max(0, one.amount) for one in operations)


MONITORS: dict[Pattern, Callable[[Activity, Thresholds], Sequence[Operation]]] = {
    Pattern.STRUCTURING: structuring,
    Pattern.PASS_THROUGH: pass_through,
    Pattern.DORMANT: dormant,
    Pattern.INCOME: income_mismatch,
}
