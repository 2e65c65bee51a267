"""The rows and rules of Pix. Nothing here does I/O, and no row holds personal data."""

from datetime import date, datetime, timedelta
from enum import StrEnum

import msgspec

from lastro.ledger.model import AccountStatus
from lastro.pix.formats.keys import KeyType
from lastro.values.ids import IdKind

PIX = IdKind("pix")
PIX_KEY = IdKind("pxk")
CLAIM = IdKind("pxc")
DISPUTE = IdKind("pxd")
MESSAGE = IdKind("pxm")
TOP_UP = IdKind("pxt")
SETTINGS = IdKind("pxs")
MERCHANT = IdKind("mer")
COB = IdKind("cob")

RAIL = "pix"
CURRENCY = "BRL"
RETURN_PERIOD = timedelta(days=90)
REPORT_PERIOD = timedelta(days=80)
PRECAUTION_PERIOD = timedelta(hours=72)
REFUND_REQUEST_PERIOD = timedelta(hours=72)
RESEND_PERIOD = timedelta(hours=11)
"""The SPI takes an id for 12 hours. After that only a query can tell what became of it."""
IDEMPOTENCY_PERIOD = timedelta(hours=24)
CONFIRMING_AFTER = timedelta(seconds=5)
CASE_AFTER = timedelta(minutes=5)
MOST_KEYS = {False: 5, True: 20}
"""By whether the holder is a company."""

ACCOUNT_TYPES = ("TRAN", "CACC")
"""Payers often call a payment account a current account, so a Pix may name ours either way."""
REJECTION_BY_ACCOUNT_STATUS = {
    AccountStatus.PENDING_KYC: "AC06",
    AccountStatus.UNDER_REVIEW: "AC06",
    AccountStatus.BLOCKED: "AC06",
    AccountStatus.REJECTED: "AC07",
    AccountStatus.CLOSED: "AC07",
}


class Direction(StrEnum):
    OUT = "out"
    IN = "in"


class PixStatus(StrEnum):
    CHALLENGED = "challenged"
    PENDING = "pending"
    CONFIRMING = "confirming"
    SETTLED = "settled"
    ACCEPTED = "accepted"
    RECEIVED = "received"
    REJECTED = "rejected"


IN_FLIGHT = (PixStatus.PENDING, PixStatus.CONFIRMING, PixStatus.ACCEPTED)


class BlockReason(StrEnum):
    PRECAUTION = "precaution"
    INFRACTION = "infraction"


class Pix(msgspec.Struct, frozen=True, gc=False):
    """A payment or a return, from one account's side."""

    number: int
    created_at: datetime
    accepted_at: datetime
    direction: Direction
    status: PixStatus
    end_to_end_id: str
    """For a return, its RtrId."""
    amount: int
    account: int | None
    ispb: str
    """The other side's bank."""
    details: int
    version: int = 1
    peer_account: int | None = None
    fee: int = 0
    returned: int = 0
    in_return: int = 0
    settled_at: datetime | None = None
    accounting_date: date | None = None
    original: int | None = None
    original_end_to_end_id: str | None = None
    hold: int | None = None
    transaction: int | None = None
    decision: int | None = None
    challenge: int | None = None
    block: int | None = None
    block_reason: BlockReason | None = None
    """Of the last block, which may have ended."""
    open_case: int | None = None
    pix_key: int | None = None
    cob: int | None = None
    txid: str | None = None
    reason: str | None = None
    exceeded_limit: str | None = None
    return_reason: str | None = None
    return_reference: str | None = None
    """The merchant's own id for a return."""

    @property
    def id(self) -> str:
        return PIX.format(self.number)

    @property
    def is_return(self) -> bool:
        return self.original_end_to_end_id is not None

    @property
    def left_to_return(self) -> int:
        return self.amount - self.returned - self.in_return

    @property
    def signed_amount(self) -> int:
        return self.amount if self.direction == Direction.IN else -self.amount


class StoredMessage(msgspec.Struct, frozen=True, gc=False):
    number: int
    created_at: datetime
    direction: Direction
    type: str
    message_id: str | None
    answers: str | None


class KeyStatus(StrEnum):
    PENDING = "pending"
    CLAIMING = "claiming"
    ACTIVE = "active"
    DELETING = "deleting"
    DELETED = "deleted"
    REJECTED = "rejected"


class PixKey(msgspec.Struct, frozen=True):
    number: int
    created_at: datetime
    account: int
    customer: int
    type: KeyType
    status: KeyStatus
    version: int = 1
    reason: str | None = None

    @property
    def has_ended(self) -> bool:
        return self.status in (KeyStatus.DELETED, KeyStatus.REJECTED)


class KeyLookup(msgspec.Struct, frozen=True):
    digest: bytes
    pix_key: int


class PayerLookup(msgspec.Struct, frozen=True, gc=False):
    details: int
    digest: bytes


class ClaimType(StrEnum):
    PORTABILITY = "portability"
    OWNERSHIP = "ownership"


class ClaimRole(StrEnum):
    CLAIMER = "claimer"
    DONOR = "donor"


class ClaimStatus(StrEnum):
    REQUESTED = "requested"
    OPEN = "open"
    WAITING_RESOLUTION = "waiting_resolution"
    CONFIRMED = "confirmed"
    COMPLETED = "completed"
    CANCELLED = "cancelled"
    REJECTED = "rejected"


CLAIM_ENDS = (ClaimStatus.COMPLETED, ClaimStatus.CANCELLED, ClaimStatus.REJECTED)


class KeyClaim(msgspec.Struct, frozen=True):
    number: int
    created_at: datetime
    account: int
    pix_key: int
    type: ClaimType
    role: ClaimRole
    status: ClaimStatus
    dict_id: str | None = None
    version: int = 1
    resolve_by: datetime | None = None
    answer: str | None = None
    reason: str | None = None


class DisputeKind(StrEnum):
    INFRACTION_REPORT = "infraction_report"
    REFUND_REQUEST = "refund_request"


class DisputeRole(StrEnum):
    PAYER = "payer"
    PAYEE = "payee"


class DisputeStatus(StrEnum):
    OPEN = "open"
    AGREED = "agreed"
    DISAGREED = "disagreed"
    CANCELLED = "cancelled"
    REJECTED = "rejected"


class Dispute(msgspec.Struct, frozen=True):
    """One step of the MED, the special refund mechanism."""

    number: int
    created_at: datetime
    account: int
    pix: int
    end_to_end_id: str
    amount: int
    kind: DisputeKind
    role: DisputeRole
    status: DisputeStatus = DisputeStatus.OPEN
    version: int = 1
    dict_id: str | None = None
    decided_at: datetime | None = None
    open_case: int | None = None
    refund: int | None = None
    reason: str | None = None


class TopUp(msgspec.Struct, frozen=True):
    number: int
    created_at: datetime
    settled_at: datetime
    amount: int
    transaction: int
    reference: str


class SettingsRow(msgspec.Struct, frozen=True):
    number: int
    created_at: datetime


class Merchant(msgspec.Struct, frozen=True):
    number: int
    created_at: datetime
    account: int
    digest: str
    scopes: str
    status: str = "active"
    version: int = 1


class CobStatus(StrEnum):
    ACTIVE = "ATIVA"
    PAID = "CONCLUIDA"
    REMOVED = "REMOVIDA_PELO_USUARIO_RECEBEDOR"


class Cob(msgspec.Struct, frozen=True):
    """A merchant's immediate charge. Each revision is sealed whole; the row has what decides a payment."""

    number: int
    created_at: datetime
    account: int
    txid: str
    pix_key: int
    amount: int
    amount_may_change: bool
    expires_in: int
    status: CobStatus = CobStatus.ACTIVE
    revision: int = 0
    version: int = 1
    pix: int | None = None

    def rejection_of(self, amount: int, now: datetime) -> str | None:
        if self.pix:
            return "DUPL"
        if self.status != CobStatus.ACTIVE or now >= self.created_at + timedelta(seconds=self.expires_in):
            return "BE17"
        return None if self.amount_may_change or amount == self.amount else "INDT"


class MerchantWebhook(msgspec.Struct, frozen=True):
    pix_key: int
    created_at: datetime
    account: int
