"""What declines a request before money is looked at: its proofs, the card, the account and the controls."""

from datetime import date

from lastro.cards.codes import CardReason
from lastro.cards.messages import Kind, Message, Proof
from lastro.cards.model import MOST_WRONG_PINS, Cancellation, Card, CardStatus, Program, expiry_after
from lastro.ledger.model import MAY_BECOME, RECEIVES, SENDS, AccountStatus

_BY_CANCELLATION: dict[Cancellation | None, CardReason] = {
    Cancellation.LOST: CardReason.CARD_LOST,
    Cancellation.STOLEN: CardReason.CARD_STOLEN,
    Cancellation.ACCOUNT_CLOSED: CardReason.ACCOUNT_CLOSED,
}
_BY_STATUS = {CardStatus.INACTIVE: CardReason.CARD_INACTIVE, CardStatus.FROZEN: CardReason.CARD_FROZEN}


def refusal_by_card(card: Card, message: Message, *, today: date) -> CardReason | None:
    if message.kind == Kind.REFUND:  # the money is the customer's, whatever has become of the card
        return None
    if card.status == CardStatus.CANCELLED:
        return _BY_CANCELLATION.get(card.cancelled_as, CardReason.CARD_CANCELLED)
    if card.expiry < expiry_after(today, months=0):
        return CardReason.CARD_EXPIRED
    if message.expiry not in (None, card.expiry):
        return CardReason.WRONG_EXPIRY
    return _BY_STATUS.get(card.status)


def refusal_by_proofs(card: Card, message: Message, program: Program, *, cvv_is_wrong: bool) -> CardReason | None:
    if cvv_is_wrong:
        return CardReason.WRONG_CVV
    proofs = message.pin, message.chip
    if any(proofs) and (Proof.UNCHECKED in proofs or not program.trusts_upstream_checks):
        return CardReason.UNVERIFIED
    if message.chip == Proof.INVALID:
        return CardReason.WRONG_CRYPTOGRAM
    if message.pin and card.wrong_pins >= MOST_WRONG_PINS:
        return CardReason.PIN_BLOCKED
    return CardReason.WRONG_PIN if message.pin == Proof.INVALID else None


def refusal_by_account(status: AccountStatus, message: Message) -> CardReason | None:
    if status in (RECEIVES if message.kind in (Kind.REFUND, Kind.BALANCE) else SENDS):
        return None
    return CardReason.ACCOUNT_RESTRICTED if MAY_BECOME[status] else CardReason.ACCOUNT_CLOSED


def refusal_by_controls(card: Card, message: Message, *, purchase_total: int, day_total: int) -> CardReason | None:
    """The totals include this message."""
    if message.kind == Kind.OTHER or not message.is_billable:
        return CardReason.NOT_SUPPORTED
    if not message.amount and (message.incremental or message.kind in (Kind.CASH, Kind.REFUND)):
        return CardReason.INVALID_AMOUNT
    if message.kind in (Kind.REFUND, Kind.BALANCE):
        return None
    if message.online and not card.online:
        return CardReason.ONLINE_BLOCKED
    if message.abroad and not card.abroad:
        return CardReason.ABROAD_BLOCKED
    if not card.allows_category(message.category):
        return CardReason.CATEGORY_BLOCKED
    for limit, total in (card.purchase_limit, purchase_total), (card.daily_limit, day_total):
        if limit is not None and total > limit and message.amount:
            return CardReason.LIMIT_EXCEEDED
    return None
