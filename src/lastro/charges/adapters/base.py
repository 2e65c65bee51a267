"""What every provider's module gives. When to send, replay or give up is decided once, in `service/recovery.py`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Annotated, ClassVar, NamedTuple

from msgspec import Meta

from lastro.charges.adapters.wire import Wire
from lastro.charges.declines import Group
from lastro.charges.model import Attempt, Method, Order, Plan, Reading, Refund
from lastro.values.errors import Problem
from lastro.web.raw import RawRequest

Word = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_.-]{1,255}$(?!\n)")]
"""An id or a code from a provider. These go into paths and into the log, so nothing else passes for one."""


class BadSignature(Problem, code="bad_signature", status=400):
    """The webhook's signature is missing, wrong or too old."""


class Notice(NamedTuple):
    """A provider's webhook. With none of the last three, it is about nothing of ours."""

    event: str
    payment: Reading | None = None
    refund: Reading | None = None
    hint: str | None = None
    """What to `follow`, when the webhook does not itself prove anything."""


class Listing(NamedTuple):
    payments: Sequence[Reading]
    next_cursor: str | None


class Adapter(ABC):
    base_url: ClassVar[str]
    replay_window: ClassVar[timedelta]
    """Well inside the time for which the provider keeps an idempotency key."""
    declines: ClassVar[Mapping[str, Group]]
    methods: ClassVar[Sequence[Method]]
    currencies: ClassVar[frozenset[str]] = frozenset()
    """Empty is any."""
    min_amount: ClassVar[int]
    max_amount: ClassVar[int]

    def __init__(self, wire: Wire, api_key: str) -> None:
        self.wire = wire
        self.api_key = api_key

    @staticmethod
    @abstractmethod
    def method_of(token: str) -> Method: ...

    @staticmethod
    @abstractmethod
    def plan(attempt: Attempt, token: str, order: Order) -> Plan: ...

    @abstractmethod
    async def prepare(self, attempt: Attempt, plan: Plan, *, visit: int) -> Reading:
        """Gets a handle. It moves no money, so it may be repeated freely: only the handle that is stored is used."""

    @abstractmethod
    async def execute(self, attempt: Attempt, plan: Plan) -> Reading:
        """Sends the one request that moves money: the same key and the same bytes, every time."""

    @abstractmethod
    async def look(self, attempt: Attempt) -> Reading | None:
        """Reads by the provider's id, or else by our reference. None is an empty search, which proves nothing."""

    @abstractmethod
    async def cancel(self, attempt: Attempt) -> Reading: ...

    @staticmethod
    @abstractmethod
    def plan_refund(payment_id: str, key: str, amount: int) -> str: ...

    @abstractmethod
    async def refund(self, refund: Refund) -> Reading: ...

    @abstractmethod
    async def look_for_refund(self, refund: Refund) -> Reading | None: ...

    @staticmethod
    @abstractmethod
    def read_webhook(request: RawRequest, secret: str) -> Notice:
        """Raises BadSignature."""

    @abstractmethod
    async def follow(self, hint: str) -> Reading:
        """The payment that a notice points at. A provider's id for a payment is always a hint."""

    @abstractmethod
    async def list_payments(self, start: datetime, end: datetime, cursor: str | None) -> Listing | None:
        """None if the provider gave no usable answer."""

    @abstractmethod
    async def list_disputes(self, start: datetime, end: datetime, cursor: str | None) -> Listing | None:
        """The payments, however old, that were disputed in the period. Each has its `provider_id` and `disputed`."""


def signature_parts(header: str | None) -> list[tuple[str, str]]:
    return [(name.strip(), value.strip()) for name, _, value in (p.partition("=") for p in (header or "").split(","))]
