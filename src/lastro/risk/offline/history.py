"""Past spends, replayed in order so that each sees only what was known at its time."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import date
from operator import attrgetter
from typing import NamedTuple

import msgspec

from lastro.risk.features import (
    LABEL_DELAY,
    MOST_OUTCOMES,
    OUTCOME_WINDOW,
    PROFILE_SPENDS,
    Profile,
    Settled,
    features_of,
)
from lastro.risk.model import ListName, Outcome
from lastro.risk.rules import MOST_ATTEMPTS, Attempt, Facts, Tally
from lastro.values.clock import start_of_day

_time_of = attrgetter("time")


class Observation(msgspec.Struct, frozen=True, gc=False):
    """A past spend. Times are Unix seconds."""

    time: int
    payer: str
    counterparty: str
    amount: int
    fraud_known_at: int | None = None
    approved: bool = True
    refused: bool = False
    decision: Outcome | None = None
    """What the score called for. None if a limit refused it first, or if this bank never saw it."""
    subject: str | None = None
    new_device: bool = False
    travel_km: float | None = None
    travel_seconds: float | None = None
    listed: ListName | None = None
    probability: float | None = None

    @property
    def fraud(self) -> bool:
        return self.fraud_known_at is not None


class Days(NamedTuple):
    """In São Paulo, from one day up to but not including another."""

    start: date | None = None
    end: date | None = None

    @property
    def seconds(self) -> tuple[float, float]:
        start, end = (start_of_day(day).timestamp() if day else None for day in self)
        return -float("inf") if start is None else start, float("inf") if end is None else end


class Past:
    """All that came before the spend in hand."""

    def __init__(self) -> None:
        self._attempts = defaultdict[str, list[Attempt]](list)
        self._approved = defaultdict[str, tuple[list[int], list[int]]](lambda: ([], []))
        self._at_counterparty = defaultdict[str, list[Observation]](list)
        self._familiar: set[tuple[str, str]] = set()

    def add(self, spend: Observation) -> None:
        amount = 0 if spend.refused else spend.amount
        self._attempts[spend.payer].append((spend.time, amount, self._new_destination(spend)))
        self._at_counterparty[spend.counterparty].append(spend)
        if spend.approved:
            times, amounts = self._approved[spend.payer]
            times.append(spend.time)
            amounts.append(spend.amount)
            self._familiar.add((spend.payer, spend.counterparty))

    def features(self, spend: Observation) -> list[float]:
        earlier = self._at_counterparty[spend.counterparty]
        end = bisect_right(earlier, spend.time - LABEL_DELAY, key=_time_of)
        start = bisect_right(earlier, spend.time - LABEL_DELAY - OUTCOME_WINDOW, key=_time_of)
        settled = [
            Settled(one.time, one.fraud_known_at is not None and one.fraud_known_at <= spend.time)
            for one in earlier[max(start, end - MOST_OUTCOMES) : end]
        ]
        return features_of(spend.time, spend.amount, self._profile(spend), settled)

    def facts(self, spend: Observation, windows: Iterable[int]) -> Facts:
        profile, attempts = self._profile(spend), self._attempts[spend.payer][-MOST_ATTEMPTS:]
        return Facts(
            spend.amount,
            {seconds: Tally.of(attempts, after=spend.time - seconds) for seconds in windows},
            self._new_destination(spend),
            spend.new_device,
            spend.travel_km,
            spend.travel_seconds,
            spend.listed,
            len(profile.amounts),
            profile.p95,
        )

    def _profile(self, spend: Observation) -> Profile:
        times, amounts = self._approved[spend.payer]
        return Profile(times[-PROFILE_SPENDS:], amounts[-PROFILE_SPENDS:])

    def _new_destination(self, spend: Observation) -> int | None:
        return None if (spend.payer, spend.counterparty) in self._familiar else hash(spend.counterparty) or 1


def replay(history: Iterable[Observation], days: Days) -> Iterator[tuple[Observation, Past]]:
    """Yields the spends of these days. The past is valid only until the next one."""
    past, (start, end) = Past(), days.seconds
    for spend in sorted(history, key=_time_of):
        if spend.time >= end:
            return
        if spend.time >= start:
            yield spend, past
        past.add(spend)
