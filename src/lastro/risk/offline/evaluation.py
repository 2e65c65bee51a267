"""How well scores rank fraud, by the measures of the Fraud Detection Handbook."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import msgspec

from lastro.risk.features import LABEL_DELAY
from lastro.risk.offline.history import Days, Observation, replay
from lastro.risk.rules import RuleSet
from lastro.risk.trees import Forest
from lastro.values.clock import banking_day
from lastro.values.errors import SetupError

DAILY_REVIEWS = 100


class Scored(NamedTuple):
    score: float
    fraud: bool
    payer: str
    day: date


class Measures(msgspec.Struct):
    average_precision: float
    roc_auc: float
    card_precision_at_100: float


class Evaluation(msgspec.Struct):
    spends: int
    frauds: int
    model: Measures
    model_and_rules: Measures


def evaluate(
    history: Sequence[Observation], forest: Forest, rules: RuleSet, days: Days, *, known_since: date | None = None
) -> Evaluation:
    """With `known_since`, a payer is left out once a fraud of theirs from that day on would have been reported."""
    first_fraud: dict[str, date] = {}
    for spend in history:
        if spend.fraud and known_since and (day := _day_of(spend)) >= known_since:
            first_fraud[spend.payer] = min(day, first_fraud.get(spend.payer, day))
    alone, combined = [], []
    for spend, past in replay(history, days):
        day = _day_of(spend)
        if first_fraud.get(spend.payer, day) >= day - timedelta(seconds=LABEL_DELAY):
            probability = forest.probability(past.features(spend))
            alone.append(Scored(probability, spend.fraud, spend.payer, day))
            combined.append(alone[-1]._replace(score=rules.judge(past.facts(spend, rules.windows), probability).score))
    frauds = sum(one.fraud for one in alone)
    if not 0 < frauds < len(alone):
        raise SetupError(f"Evaluation needs frauds and honest spends. These days have {frauds:,} in {len(alone):,}.")
    return Evaluation(len(alone), frauds, measure(alone), measure(combined))


def measure(scored: Sequence[Scored]) -> Measures:
    """Tied scores are taken as one step."""
    seen = frauds = 0
    precision_sum = pairs_in_order = 0.0
    for _, group in groupby(sorted(scored, reverse=True), key=attrgetter("score")):
        labels = [one.fraud for one in group]
        pairs_in_order += labels.count(False) * (frauds + sum(labels) / 2)
        seen, frauds = seen + len(labels), frauds + sum(labels)
        precision_sum += sum(labels) * frauds / seen
    figures = precision_sum / frauds, pairs_in_order / (frauds * (seen - frauds)), _card_precision(scored)
    return Measures(*(round(figure, 3) for figure in figures))


def _card_precision(scored: Sequence[Scored]) -> float:
    """Each day, the share of the most suspect payers who had a fraud. Those caught are not reviewed again."""
    by_day = defaultdict[date, list[Scored]](list)
    for one in scored:
        by_day[one.day].append(one)
    caught: set[str] = set()
    for day in sorted(by_day):
        # By score alone, so that a tie is never broken by the label.
        ranked = sorted(by_day[day], key=attrgetter("score"), reverse=True)
        reviewed = list(dict.fromkeys(one.payer for one in ranked if one.payer not in caught))[:DAILY_REVIEWS]
        caught |= {one.payer for one in ranked if one.fraud}.intersection(reviewed)
    return len(caught) / DAILY_REVIEWS / len(by_day)


def _day_of(spend: Observation) -> date:
    return banking_day(datetime.fromtimestamp(spend.time, UTC))
