"""Clearing files and their records."""

from datetime import date, datetime
from enum import StrEnum

import msgspec

from lastro.values.errors import Problem, Refusal
from lastro.values.ids import IdKind

CLEARING_FILE = IdKind("clf")
CLEARING = IdKind("clr")

MOST_RECORDS = 1_000_000
MOST_RECORDS_PER_REQUEST = 1000
TIP_TOLERANCE_PERCENT = 20


class FileIncomplete(Refusal, code="clearing_file_incomplete"):
    """Some of the file's records have not been loaded yet."""


class RecordConflict(Problem, code="clearing_record_conflict", status=422):
    """This line of the file was already loaded, with another record."""


class RecordType(StrEnum):
    PRESENTMENT = "presentment"
    PRESENTMENT_REVERSAL = "presentment_reversal"
    REFUND = "refund"
    REFUND_REVERSAL = "refund_reversal"
    CHARGEBACK = "chargeback"
    REPRESENTMENT = "representment"
    FEE = "fee"
    INTERCHANGE = "interchange"
    SETTLEMENT_PAID = "settlement_paid"
    SETTLEMENT_RECEIVED = "settlement_received"

    def signed(self, amount: int) -> int:
        """Positive when the bank owes the network more."""
        return amount if self in _OWED else -amount


_OWED = frozenset(
    {
        RecordType.PRESENTMENT,
        RecordType.REFUND_REVERSAL,
        RecordType.REPRESENTMENT,
        RecordType.FEE,
        RecordType.SETTLEMENT_RECEIVED,
    }
)


class Role(StrEnum):
    """The bank's own accounts."""

    SETTLEMENT = "card_settlement"
    DISPUTES = "card_disputes"
    FEES = "card_fees"
    FUNDING = "card_funding"
    LOSSES = "card_losses"


BANKS_OWN = {
    RecordType.CHARGEBACK: Role.DISPUTES,
    RecordType.REPRESENTMENT: Role.DISPUTES,
    RecordType.FEE: Role.FEES,
    RecordType.INTERCHANGE: Role.FEES,
    RecordType.SETTLEMENT_PAID: Role.FUNDING,
    RecordType.SETTLEMENT_RECEIVED: Role.FUNDING,
}
"""The records that touch no customer, and the account that each posts against."""


class ClearingFlag(StrEnum):
    FORCE_POST = "force_post"
    OVER_CAPTURE = "over_capture"
    LATE = "late"
    UNKNOWN_CARD = "unknown_card"
    DUPLICATE = "duplicate"


class FileStatus(StrEnum):
    LOADING = "loading"
    RECONCILED = "reconciled"


class ClearingFile(msgspec.Struct, frozen=True):
    number: int
    created_at: datetime
    reference: str
    date: date
    records: int
    stated_total: int | None
    posted_total: int | None = None
    reconciliation: int | None = None
    discrepancies: int | None = None
    gap: int | None = None
    status: FileStatus = FileStatus.LOADING
    version: int = 1


class Clearing(msgspec.Struct, frozen=True, gc=False):
    number: int
    created_at: datetime
    file: int
    line: int
    record_id: str
    type: RecordType
    amount: int
    card: int | None
    covered: int = 0
    belongs_to: int | None = None
    transaction: int | None = None
    flag: ClearingFlag | None = None
