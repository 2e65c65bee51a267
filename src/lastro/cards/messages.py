"""What the network says, in our words, whether it came as ISO 8583, as JSON or in a clearing file."""

from datetime import datetime
from enum import StrEnum

import msgspec

from lastro.cards.codes import APPROVALS, CardReason

MOST_CARD_AMOUNT = 10**12 - 1
"""What fits ISO 8583's twelve digits."""


class MessageType(StrEnum):
    AUTHORIZATION = "authorization"
    ADVICE = "advice"
    FINANCIAL = "financial"
    FINANCIAL_ADVICE = "financial_advice"
    REVERSAL = "reversal"
    CLEARING = "clearing"


REQUESTS = frozenset({MessageType.AUTHORIZATION, MessageType.FINANCIAL})
"""What the issuer may decline."""
POSTING = frozenset({MessageType.FINANCIAL, MessageType.FINANCIAL_ADVICE})


class Kind(StrEnum):
    PURCHASE = "purchase"
    CASH = "cash"
    REFUND = "refund"
    BALANCE = "balance"
    OTHER = "other"


class Proof(StrEnum):
    """What became of a PIN or a chip cryptogram before it reached Lastro."""

    UNCHECKED = "unchecked"
    VALID = "valid"
    INVALID = "invalid"


class Original(msgspec.Struct, frozen=True, gc=False):
    """The message that another one names. None is a part that the sender did not know."""

    type: MessageType | None = None
    trace: str | None = None
    sent_at: str | None = None
    acquirer: str | None = None


NO_ORIGINAL = Original()


class Secrets(msgspec.Struct, frozen=True, gc=False):
    """Travels beside a message, as far as the vault."""

    pan: str | None = None
    token: str | None = None
    cvv: str | None = None

    def __repr__(self) -> str:
        return "Secrets(...)"


class Message(msgspec.Struct, frozen=True, gc=False, kw_only=True):
    type: MessageType
    kind: Kind = Kind.PURCHASE
    amount: int
    """In centavos."""
    is_billable: bool = True
    """False for a foreign amount that came with no amount in reais."""
    trace: str | None
    sent_at: str | None = None
    acquirer: str | None = None
    terminal: str | None = None
    rrn: str | None = None
    network_id: str | None = None
    original: Original = NO_ORIGINAL
    remaining: int = 0
    """What a reversal leaves."""
    declined: bool = False
    """An advice that the network declined."""
    incremental: bool = False
    accepts_partial: bool = False
    expiry: str | None = None
    pin: Proof | None = None
    chip: Proof | None = None
    online: bool = False
    abroad: bool = False
    merchant: str | None = None
    merchant_id: str | None = None
    merchant_amount: int = 0
    merchant_currency: str = "BRL"
    category: str | None = None
    country: str | None = None

    @property
    def undoes(self) -> bool:
        return self.declined or self.type == MessageType.REVERSAL

    def key(self, card: int) -> str:
        """The same for a message and its repeats."""
        key = f"{card}/{self.type}/{self.sent_at or ''}/{self.acquirer or ''}/{self.trace}"
        # Some senders give a reversal its original's trace, and a reversal must never be refused as a duplicate.
        return f"{key}/{self.original.trace or ''}/{self.remaining}" if self.undoes else key


def bare(reference: str | None) -> str | None:
    """References are compared without leading zeros, which fixed-width fields add and spreadsheets drop."""
    return reference and (reference.lstrip("0") or "0")


class Seen(msgspec.Struct, frozen=True, gc=False):
    """A message on record, with its answer."""

    key: str
    created_at: datetime
    card: int
    type: MessageType
    kind: Kind
    amount: int
    incremental: bool
    trace: str | None
    sent_at: str | None
    acquirer: str | None
    terminal: str | None
    rrn: str | None
    network_id: str | None
    original_type: MessageType | None
    original_trace: str | None
    original_sent_at: str | None
    original_acquirer: str | None
    standing: int
    """What is left of an increment, or what a reversal leaves."""
    belongs_to: int | None = None
    awaiting: bool = False
    """It overtook the message that it follows."""
    reason: CardReason = CardReason.APPROVED
    approved: int = 0
    balance: int | None = None

    @classmethod
    def of(cls, message: Message, card: int, now: datetime, *, key: str | None = None) -> "Seen":
        original = message.original
        return cls(
            key or message.key(card),
            now,
            card,
            MessageType.REVERSAL if message.undoes else message.type,
            message.kind,
            message.amount,
            message.incremental,
            bare(message.trace),
            message.sent_at,
            message.acquirer,
            message.terminal,
            bare(message.rrn),
            bare(message.network_id),
            original.type or (message.type if message.declined and message.type in POSTING else None),
            bare(original.trace),
            original.sent_at,
            original.acquirer,
            message.remaining,
        )

    def answer_to(self, repeat: Message) -> "Answer":
        if not repeat.undoes and (repeat.amount, repeat.kind) != (self.amount, self.kind):
            return Answer(CardReason.DUPLICATE_TRACE)
        return Answer(self.reason, self.belongs_to or 0, self.approved, self.balance)


class Answer(msgspec.Struct, frozen=True, gc=False):
    reason: CardReason
    number: int = 0
    """The authorisation's, if there is one."""
    approved: int = 0
    balance: int | None = None

    @property
    def approval_code(self) -> str | None:
        return f"{self.number * 738_917 % 999_999 + 1:06}" if self.number and self.reason in APPROVALS else None
