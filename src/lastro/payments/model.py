from datetime import datetime
from enum import StrEnum

import msgspec

from lastro.risk.spending import Outcome
from lastro.storage.tables import Logged
from lastro.values.ids import IdKind

PAYMENT = IdKind("pay")
RAIL = "payments"


class PaymentStatus(StrEnum):
    CHALLENGED = "challenged"
    PENDING = "pending"
    """On its way to another shard."""
    SETTLED = "settled"
    REJECTED = "rejected"


class Payment(msgspec.Struct, frozen=True, gc=False):
    number: int
    created_at: datetime
    source: int
    destination: int
    amount: int
    fee: int
    fee_destination: int | None
    decision: int
    hold: int | None
    challenge: int | None
    transaction: int | None
    version: int
    score: float
    status: PaymentStatus
    reason: str | None
    exceeded_limit: str | None
    outcome: Outcome
    signals: str


PAYMENTS = Logged("payments", Payment, kind=PAYMENT, resource="payment")
