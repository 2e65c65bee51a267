"""Reading every page of one of a provider's lists."""

from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta

from lastro.charges.adapters.base import Listing
from lastro.charges.model import Reading
from lastro.values.errors import InvalidRequest, Unavailable

MOST_PAYMENTS = 50_000
LISTING_SECONDS = 100
_MARGIN = timedelta(seconds=1)

Pages = Callable[[datetime, datetime, str | None], Awaitable[Listing | None]]


async def listed(pages: Pages, start: datetime, end: datetime) -> dict[str, Reading]:
    payments: dict[str, Reading] = {}
    cursor = None
    while True:
        listing = await pages(start, end + _MARGIN, cursor)
        if listing is None:
            raise Unavailable("The provider did not list its payments. Nothing was reconciled; try again later.")
        payments |= {payment.provider_id or "": payment for payment in listing.payments}
        if len(payments) > MOST_PAYMENTS:
            raise InvalidRequest(f"The period has over {MOST_PAYMENTS} payments. Reconcile it in parts.", field="from")
        if not (cursor := listing.next_cursor):
            return payments
