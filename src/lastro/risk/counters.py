"""What a decision reads under the writer's lock, and what it leaves for the next one."""

from collections.abc import Iterable, Mapping, Sequence

from lastro.ledger.model import Hold, HoldStatus
from lastro.ledger.store.tables import HOLDS
from lastro.risk import store
from lastro.risk.limits import Choice, Usage
from lastro.risk.model import APPROVED_EVENT, DECISION, Acquaintance, Decision, ListEntry, link_of
from lastro.risk.rules import Tally
from lastro.risk.store import ACQUAINTANCES, DECISIONS, LIST_ENTRIES
from lastro.storage.draft import Draft
from lastro.storage.tables import Keyed

TALLIES = Keyed[Mapping[int, Tally]]()
USAGES = Keyed[Sequence[Usage]]()
CHOICES_OF = Keyed[Mapping[str, Choice]]()
LISTED = Keyed[ListEntry]()


async def load_counters(draft: Draft, accounts: list[int], windows: Iterable[int]) -> None:
    # Rails load one after another, and may ask for other windows of the same account.
    for account, tallies in (await store.read_tallies(draft.connection, accounts, windows, draft.now)).items():
        draft.rows[TALLIES][account] = draft.rows[TALLIES].get(account, {}) | tallies
    usages = await store.read_usages(draft.connection, accounts, draft.now)
    draft.rows[USAGES].update({account: usages.get(account, ()) for account in accounts})
    await draft.load(HOLDS, [usage.open_hold for some in usages.values() for usage in some if usage.open_hold])
    await load_choices(draft, accounts)


async def load_choices(draft: Draft, accounts: list[int]) -> None:
    draft.rows[CHOICES_OF].update(await store.read_choices(draft.connection, accounts))


async def load_listed(draft: Draft, subjects: Iterable[int]) -> None:
    wanted = dict.fromkeys(subjects)
    entries = await LIST_ENTRIES.where(draft.connection, "subject = any($1)", list(wanted))
    draft.rows[LISTED].update(wanted | {entry.subject: entry for entry in entries})


def through_hold(usage: Usage, hold: Hold) -> Usage:
    """Whatever a hold has let go of, by release, expiry or partial capture, is no longer used."""
    taken = hold.amount if hold.status == HoldStatus.OPEN else hold.captured
    return usage._replace(amount=max(0, taken - hold.fee))


def usages_of(draft: Draft, account: int) -> list[Usage]:
    return [
        through_hold(usage, draft.find(HOLDS, usage.open_hold).at(draft.now)) if usage.open_hold else usage
        for usage in draft.find(USAGES, account)
    ]


def links_of(account: int, *fingerprints: int | None) -> list[int]:
    return [link_of(account, fingerprint) for fingerprint in fingerprints if fingerprint]


def count(draft: Draft, decision: Decision, usage: Usage) -> None:
    amount = 0 if decision.reason else decision.amount
    new = decision.counterparty if decision.new_destination else None
    tallies = draft.find(TALLIES, decision.account).items()
    draft.remember(
        TALLIES, decision.account, {seconds: one.plus(amount=amount, new_destination=new) for seconds, one in tallies}
    )
    if amount:
        usage = usage._replace(open_hold=decision.hold) if decision.hold else usage
        draft.remember(USAGES, decision.account, (*draft.find(USAGES, decision.account), usage))


def record(draft: Draft, decision: Decision) -> None:
    """Stores a decision and logs it. Only an approved spend makes its device and counterparty familiar."""
    draft.put(DECISIONS, decision)
    logged = {
        "owner": decision.owner,
        "amount": decision.amount,
        "rules": decision.rules,
        "model": decision.model,
        "score": decision.score,
        "signals": decision.signals,
        "reason": decision.reason,
    }
    event = APPROVED_EVENT if decision.approved else f"risk_decision.{'refused' if decision.reason else 'challenged'}"
    draft.emit(event, DECISION, decision.number, logged, account=decision.account)
    if decision.approved:
        for fingerprint, device in (decision.counterparty, None), (decision.device, decision.device):
            if fingerprint and not draft.get(ACQUAINTANCES, link := link_of(decision.account, fingerprint)):
                draft.put(ACQUAINTANCES, Acquaintance(link, decision.account, device))
