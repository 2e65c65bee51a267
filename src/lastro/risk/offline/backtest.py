"""What other rules would have decided. Each spend meets the past as it really went."""

from collections import Counter
from collections.abc import Iterable

import msgspec

from lastro.risk.model import Outcome
from lastro.risk.offline.history import Days, Observation, replay
from lastro.risk.policy import BUILT_IN
from lastro.risk.rules import RuleSet

_EXAMPLES = 5


class Change(msgspec.Struct):
    before: Outcome
    after: Outcome
    spends: int = 0
    amount: int = 0
    frauds: int = 0
    examples: list[str] = msgspec.field(default_factory=list)


class Backtest(msgspec.Struct):
    spends: int
    changed: int
    outcomes: list[Change]
    signals: dict[str, int]


def backtest(history: Iterable[Observation], rules: RuleSet, days: Days) -> Backtest:
    """A spend that this bank never saw is compared with the built-in rules. One that a limit refused is left out."""
    changes = {(before, after): Change(before, after) for before in Outcome for after in Outcome}
    signals = Counter[str]()
    for spend, past in replay(history, days):
        if spend.refused and spend.decision is None:
            continue
        facts = past.facts(spend, rules.windows | BUILT_IN.content.windows)
        risk = rules.judge(facts, spend.probability)
        signals.update(signal.rule for signal in risk.signals)
        change = changes[spend.decision or BUILT_IN.content.judge(facts).decision, risk.decision]
        change.spends += 1
        change.amount += spend.amount
        change.frauds += spend.fraud
        if spend.subject and change.before != change.after and len(change.examples) < _EXAMPLES:
            change.examples.append(spend.subject)
    seen = [change for change in changes.values() if change.spends]
    changed = sum(change.spends for change in seen if change.before != change.after)
    return Backtest(sum(change.spends for change in seen), changed, seen, dict(signals.most_common()))
