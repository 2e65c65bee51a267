"""Shuffled and repeated messages, against a model that is told which purchase each is about.

For a longer run: MODEL_EXAMPLES=300 MODEL_SEED=7 pytest --timeout 0 tests/cards/test_against_model.py
"""

import asyncio
import os
import random
from collections import Counter

from tests.cards.network import clear, follow_up, issue, message, own_balance, record, repeat, reversal

EXAMPLES = int(os.environ.get("MODEL_EXAMPLES", "10"))
SEED = int(os.environ.get("MODEL_SEED", "1"))
DAY = 86_400


class Purchase:
    def __init__(self, amount, is_single):
        self.amount, self.is_single = amount, is_single
        self.known = self.open = False
        self.reversed_to = amount * 100
        self.authorized = self.online = self.listed = self.days_left = 0
        self.increments, self.undone_increments = {}, set()

    @property
    def posted(self):
        return max(self.online, self.listed)

    @property
    def held(self):
        return max(0, self.authorized - self.posted) if self.open else 0

    def hold(self, amount):
        self.days_left = self.days_left if self.held else 7
        self.open, self.authorized = True, amount


class Model:
    def __init__(self, funds):
        self.funds, self.purchases = funds, []

    @property
    def balance(self):
        return self.funds - sum(one.posted for one in self.purchases), sum(one.held for one in self.purchases)

    def can_pay(self, amount):
        return amount <= self.balance[0] - self.balance[1]

    def request(self, purchase):
        amount = min(purchase.amount, purchase.reversed_to)
        if purchase.known:
            return "00" if purchase.held or purchase.posted else "05"
        purchase.known = True
        if not amount:
            return "05"
        if not self.can_pay(amount):
            return "51"
        if purchase.is_single:
            purchase.online = amount
        else:
            purchase.hold(amount)
        return "00"

    def stand_in(self, purchase):
        purchase.known = True
        if purchase.is_single:
            purchase.online = min(purchase.amount, purchase.reversed_to)
        elif purchase.held or not purchase.posted:
            purchase.hold(min(purchase.amount, purchase.reversed_to))
        return "00"

    def reverse(self, purchase, remaining):
        purchase.reversed_to = min(purchase.reversed_to, remaining)
        purchase.authorized = min(purchase.authorized, remaining)
        if purchase.is_single:
            purchase.online = min(purchase.online, remaining)
        return "00"

    def increment(self, purchase, trace, amount):
        if not purchase.held:
            return "25"
        if trace in purchase.undone_increments:
            return "05"
        if not self.can_pay(amount):
            return "51"
        purchase.authorized += amount
        purchase.increments[trace] = amount
        return "00"

    def undo_increment(self, purchase, trace):
        purchase.undone_increments.add(trace)
        purchase.authorized = max(0, purchase.authorized - purchase.increments.pop(trace, 0))
        return "00"

    def complete(self, purchase, amount):
        purchase.known, purchase.open, purchase.online = True, False, amount
        return "00"

    def present(self, purchase, amount, final):
        purchase.known, purchase.open = True, bool(purchase.held) and not final
        purchase.listed += amount

    def pass_days(self, days):
        for purchase in self.purchases:
            purchase.days_left -= days
            purchase.open &= purchase.days_left > 0


def story(chance, card, model, name, *, commutes=False):
    """A purchase's messages and records, each with what it does to the model."""
    amount, is_single = chance.randint(40_00, 90_00), chance.random() < 0.25
    model.purchases.append(purchase := Purchase(amount, is_single))
    first = message(card, amount, "0200" if is_single else "0100", de63=name, de37=f"{name:>012}")
    steps = [(first, model.request, purchase)] * (commutes or chance.random() < 0.9)
    if chance.random() < 0.4:
        steps.append((follow_up(first, "0220" if is_single else "0120"), model.stand_in, purchase))
    for _ in range(chance.choice([0, 0, 1, 1, 2])):
        remaining = chance.choice([0, chance.randrange(20_00, amount)])
        undo = reversal(first, remaining, chance.choice(["0400", "0420"]))
        if chance.random() < 0.3:
            undo["90"] = first["t"] + "0" * 38
        if chance.random() < 0.3:
            del undo["63"]
        steps.append((undo, model.reverse, purchase, remaining))
    if chance.random() < 0.1 and not is_single:
        steps.append((follow_up(first, "0120", de39="05"), model.reverse, purchase, 0))
    if chance.random() < 0.2 and not is_single:
        steps.append((follow_up(first, "0220", final := chance.randint(1, 100_00)), model.complete, purchase, final))
    if commutes:
        return steps
    for _ in range(0 if is_single else chance.choice([0, 0, 1, 2])):
        more, link = chance.choice([amount, 30_00]), f"63{len(name):02}{name}"
        increment = message(card, more, de48=link)
        steps.append((increment, model.increment, purchase, increment["11"], more))
        if chance.random() < 0.4:
            steps.append((reversal(increment, de48=link), model.undo_increment, purchase, increment["11"]))
    for _ in range(chance.choice([0, 0, 1, 2])):
        part, final = chance.randint(1, amount * 5 // 4), chance.random() < 0.5
        link = {"network_id": name, "rrn": first["37"]}
        steps.append((record(card, part, first, final=final, **link), model.present, purchase, part, final))
    return steps


def shuffled(chance, stories):
    """Each story stays roughly in order, so that most messages find something to act on."""
    placed = [
        (start + index + chance.gauss(0, 2.5), step)
        for steps in stories
        for start in [chance.uniform(0, 12)]
        for index, step in enumerate(steps)
        for _ in range(chance.choice([1, 1, 2, 3]))
    ]
    return [step for _, step in sorted(placed, key=lambda pair: pair[0])]


async def test_every_answer_and_balance_agrees_with_the_model(bank, line):
    owed, seen = 0, Counter()
    for example in range(EXAMPLES):
        chance = random.Random(f"{SEED}/{example}")
        card, model, answers = await issue(bank, funds=300_00), Model(300_00), {}
        steps = shuffled(chance, [story(chance, card, model, f"N{number}") for number in range(8)])
        for index, (sent, effect, *arguments) in enumerate(steps):
            is_repeat, context = id(sent) in answers, (SEED, example, index, sent)
            if not is_repeat:
                answers[id(sent)] = effect(*arguments)
            if "record_id" in sent:
                await clear(bank, sent)
            else:
                assert await line.code(repeat(sent) if is_repeat else sent) == answers[id(sent)], context
            seen[answers[id(sent)]] += 1
            if chance.random() < 0.04 and index < 150:
                await bank.advance_clock(4 * DAY)
                model.pass_days(4)
            assert await bank.balance(card.account) == model.balance, context
        owed += model.funds - model.balance[0]
        assert await own_balance(bank, "card_settlement") == owed
    print(f"{seen.total()} deliveries: {dict(seen)}")
    assert seen.keys() == {"00", "05", "25", "51", None}


async def test_messages_that_share_commits_end_the_same_in_any_order(bank, line):
    for example in range(EXAMPLES):
        chance = random.Random(f"{SEED}/{example}")
        card, model = await issue(bank, funds=4000_00), Model(4000_00)
        stories = [story(chance, card, model, f"N{number}", commutes=True) for number in range(20)]
        for _, effect, *arguments in (step for steps in stories for step in steps):
            effect(*arguments)
        codes = await asyncio.gather(*(line.code(sent) for sent, *_ in shuffled(chance, stories)))
        assert set(codes) <= {"00", "05"}
        assert await bank.balance(card.account) == model.balance, (SEED, example)
