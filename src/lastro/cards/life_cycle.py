"""An authorisation from first message to last. Each step gives the new row, which the ledger is made to match."""

from datetime import date, datetime
from enum import StrEnum

import msgspec
from msgspec.structs import replace

from lastro.cards.codes import CardReason
from lastro.cards.messages import POSTING, Kind, Message, MessageType, Seen
from lastro.cards.model import AUTHORIZATION, Card
from lastro.values.clock import banking_day


class Status(StrEnum):
    PENDING = "pending"
    DECLINED = "declined"
    VERIFIED = "verified"
    REVERSED = "reversed"
    EXPIRED = "expired"
    CLEARED = "cleared"


class Origin(StrEnum):
    ISSUER = "issuer"
    STAND_IN = "stand_in"
    FORCE_POST = "force_post"


class Authorization(msgspec.Struct, frozen=True, gc=False):
    number: int
    created_at: datetime
    card: int
    account: int
    day: date
    """The day against whose limit it counts."""
    kind: Kind
    origin: Origin
    requested: int
    merchant_amount: int
    merchant_currency: str
    category: str | None
    country: str | None
    single_message: bool
    status: Status = Status.DECLINED
    reason: CardReason | None = None
    authorized: int = 0
    ceiling: int | None = None
    """The least that any reversal left, which a late copy of the first message may not undo."""
    posted_online: int = 0
    """What 0200 and 0220 messages have posted."""
    listed: int = 0
    """What clearing files have listed. They list what was posted online too."""
    refunded: int = 0
    refund_of: int | None = None
    """A refund is a credit of its own. The link only lowers what can still be disputed of the purchase."""
    disputed: int = 0
    spent_earlier: int = 0
    """The part that counted against an earlier day."""
    hold: int | None = None
    expires_at: datetime | None = None
    cleared_at: datetime | None = None
    version: int = 0

    @property
    def id(self) -> str:
        return AUTHORIZATION.format(self.number)

    @property
    def cleared(self) -> int:
        return max(self.posted_online, self.listed)

    @property
    def held(self) -> int:
        """A refund holds nothing: it is spendable only once it clears."""
        return self.authorized - self.cleared if self.status == Status.PENDING and self.kind != Kind.REFUND else 0

    @property
    def spent(self) -> int:
        return 0 if self.kind == Kind.REFUND else self.cleared + self.held

    @property
    def spent_on_its_day(self) -> int:
        return max(0, self.spent - self.spent_earlier)

    @property
    def disputable(self) -> int:
        return max(0, self.cleared - self.refunded - self.disputed)

    def _restated(self, *, is_open: bool, otherwise: Status) -> "Authorization":
        if is_open and self.authorized > self.cleared:
            return replace(self, status=Status.PENDING)
        return replace(self, status=Status.CLEARED if self.cleared else otherwise)

    def _capped(self, amount: int) -> int:
        return amount if self.ceiling is None else min(amount, self.ceiling)

    def at(self, now: datetime) -> "Authorization":
        if self.status == Status.PENDING and self.expires_at and self.expires_at <= now:
            return self._restated(is_open=False, otherwise=Status.EXPIRED)
        return self

    def approved(self, amount: int, *, until: datetime) -> "Authorization":
        return replace(self, status=Status.PENDING, authorized=amount, expires_at=until)

    def incremented(self, amount: int, *, today: date) -> "Authorization":
        spent_earlier = self.spent_earlier if self.day == today else self.spent
        return replace(self, authorized=self.authorized + amount, day=today, spent_earlier=spent_earlier)

    def advised(self, amount: int, *, until: datetime) -> "Authorization":
        """An advice replaces the amount, even of a request that the issuer declined."""
        if self.ceiling == 0 or self.status == Status.CLEARED:
            return self
        amount = self._capped(amount) if amount == self.requested else amount
        expires_at = self.expires_at if self.status == Status.PENDING else until
        advised = replace(self, authorized=amount, reason=None, expires_at=expires_at)
        return advised._restated(is_open=True, otherwise=Status.REVERSED)

    def completed(self, amount: int) -> "Authorization":
        """The amount is set, not added, so that an 0200 and the advice of it post once."""
        amount = self._capped(amount) if self.single_message else amount
        return replace(self, posted_online=amount, reason=None)._restated(is_open=False, otherwise=Status.REVERSED)

    def presented(self, amount: int, *, final: bool) -> "Authorization":
        is_open = self.status == Status.PENDING and not final
        presented = replace(self, listed=self.listed + amount, reason=None)
        return presented._restated(is_open=is_open, otherwise=self.status)

    def withdrawn(self, amount: int) -> "Authorization":
        """The acquirer took a clearing back. What it had freed is not held again."""
        withdrawn = replace(
            self,
            listed=self.listed - amount,
            posted_online=max(0, self.posted_online - amount),
            authorized=max(0, self.authorized - amount),
        )
        return withdrawn._restated(is_open=self.status == Status.PENDING, otherwise=Status.REVERSED)

    def reversed(self, reversal: Seen, target: Seen, *, ending: Status = Status.REVERSED) -> "Authorization":
        """A reversal sets the amount to what remains, and never raises it. One of an increment touches only that."""
        remaining, types = reversal.standing, {target.type, reversal.original_type}
        if reversal.original_type in (MessageType.AUTHORIZATION, MessageType.ADVICE):
            types = {reversal.original_type}
        if target.incremental:
            after = replace(self, authorized=max(0, self.authorized - max(0, target.standing - remaining)))
        elif types & POSTING and MessageType.FINANCIAL not in types:
            after = replace(self, posted_online=min(self.posted_online, remaining))
            if target.type not in POSTING:  # the network declined a completion, so the hold goes too
                after = replace(after, authorized=min(self.authorized, remaining))
        else:
            single_message = self.single_message or MessageType.FINANCIAL in types
            after = replace(
                self,
                authorized=min(self.authorized, remaining),
                ceiling=self._capped(remaining),
                single_message=single_message,
                posted_online=min(self.posted_online, remaining) if single_message else self.posted_online,
            )
        if self.status not in (Status.PENDING, Status.CLEARED):
            return after
        after = after._restated(is_open=self.status == Status.PENDING, otherwise=ending)
        return replace(after, reason=CardReason.NETWORK_DECLINED) if after.status == Status.DECLINED else after


def begin(number: int, now: datetime, card: Card, message: Message, origin: Origin) -> Authorization:
    """As it stands before anything is approved."""
    return Authorization(
        number,
        now,
        card.number,
        card.account,
        banking_day(now),
        message.kind,
        origin,
        message.amount,
        message.merchant_amount,
        message.merchant_currency,
        message.category,
        message.country,
        message.type == MessageType.FINANCIAL,
    )
