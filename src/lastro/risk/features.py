"""What is known of a payer and of a counterparty, and the model's view of it. Training and live scoring share this."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

DAY = 24 * 3600
PROFILE_SPENDS = 100
LABEL_DELAY = 7 * DAY
"""How long a fraud takes to be reported. Only an older spend with no report is taken as honest."""
OUTCOME_WINDOW = 30 * DAY
MOST_OUTCOMES = 40


class Profile(NamedTuple):
    """An account's latest approved spends, oldest first. Times are Unix seconds."""

    times: Sequence[int] = ()
    amounts: Sequence[int] = ()

    def plus(self, times: Sequence[int], amounts: Sequence[int]) -> "Profile":
        return Profile([*self.times, *times][-PROFILE_SPENDS:], [*self.amounts, *amounts][-PROFILE_SPENDS:])

    @property
    def p95(self) -> int:
        """By nearest rank."""
        return sorted(self.amounts)[math.ceil(0.95 * len(self.amounts)) - 1] if self.amounts else 0

    def since(self, time: int) -> Sequence[int]:
        return self.amounts[bisect_right(self.times, time) :]


class Settled(NamedTuple):
    """A spend at a counterparty, old enough for a fraud to have been reported."""

    time: int
    fraud: bool


FEATURES = (
    "amount",
    "amount_over_median",
    "amount_over_upper_quartile",
    "profile_spends",
    "recent_peak_over_median",
    "recent_outliers",
    "counterparty_fraud_streak",
    "counterparty_days_since_fraud",
    "counterparty_days_since_streak_began",
    "counterparty_days_since_honest",
    "counterparty_fraud_share",
)
_NEVER_DAYS = 99.0


def features_of(time: int, amount: int, profile: Profile, settled: Sequence[Settled]) -> list[float]:
    """`settled` is oldest first."""
    ranked = sorted(profile.amounts) or [amount]
    median, upper_quartile = max(1, ranked[len(ranked) // 2]), max(1, ranked[len(ranked) * 3 // 4])
    recent = profile.since(time - 7 * DAY)
    frauds = [one.time for one in settled if one.fraud]
    last_honest = next((one.time for one in reversed(settled) if not one.fraud), None)
    streak = [at for at in frauds if last_honest is None or at > last_honest]
    return [
        amount,
        amount / median,
        amount / upper_quartile,
        len(profile.amounts),
        max(recent, default=0) / median,
        sum([spent > 3 * median for spent in recent]),
        len(streak),
        (time - frauds[-1]) / DAY if frauds else _NEVER_DAYS,
        (time - streak[0]) / DAY if streak else _NEVER_DAYS,
        _NEVER_DAYS if last_honest is None else (time - last_honest) / DAY,
        len(frauds) / len(settled) if settled else 0.0,
    ]
