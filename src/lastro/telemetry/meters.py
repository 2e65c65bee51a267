"""What one process counts. These are plain numbers, cheap enough for every request; `monitoring` publishes them."""

from bisect import bisect_left
from collections import Counter, defaultdict
from time import perf_counter

BOUNDS_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0)

OK, REFUSED, INVALID, THROTTLED, ERROR, UNKNOWN = "ok", "refused", "invalid", "throttled", "error", "unknown"
OUTCOMES = (OK, REFUSED, INVALID, THROTTLED, ERROR, UNKNOWN)
_CLIENT_OUTCOMES = {422: REFUSED, 429: THROTTLED}

READ, WRITE = "read", "write"
INTERNAL = "internal"
"""In place of a rail: probes, scrapes, documentation and the sandbox's controls. No availability goal covers them."""
OTHER = "other"
"""In place of a rail: the bank's work that belongs to none, such as cases and webhooks."""


def outcome_of(status: int, code: str | None = None) -> str:
    if status < 400:
        return OK
    if status < 500:
        return _CLIENT_OUTCOMES.get(status, INVALID)
    return UNKNOWN if code == "outcome_unknown" else ERROR


class Meter:
    """The golden signals of one kind of work: how much, how it ended, how long it took and how much is under way."""

    __slots__ = ("buckets", "in_flight", "outcomes", "seconds")

    def __init__(self) -> None:
        self.buckets = [0] * (len(BOUNDS_SECONDS) + 1)
        self.in_flight = 0
        self.outcomes = defaultdict[str, int](int)
        self.seconds = 0.0

    def begin(self) -> float:
        self.in_flight += 1
        return perf_counter()

    def end(self, began: float, outcome: str) -> None:
        elapsed = perf_counter() - began
        self.buckets[bisect_left(BOUNDS_SECONDS, elapsed)] += 1
        self.seconds += elapsed
        self.outcomes[outcome] += 1
        self.in_flight -= 1


class Meters:
    def __init__(self) -> None:
        self.on = True
        """Whether requests, commands and events are counted."""
        self.requests = defaultdict[tuple[str, str], Meter](Meter)
        """By rail, and READ or WRITE."""
        self.attempts = defaultdict[str, Meter](Meter)
        """By dependency."""
        self.commits = Meter()
        self.commands = Counter[tuple[type, type]]()
        """By the class of the command and of what came of it."""
        self.events = Counter[str]()
