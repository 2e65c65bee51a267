from functools import partial

from lastro.ledger.model import ACCOUNT
from lastro.ledger.routes.common import DescribedBody, NewFee
from lastro.payments import store, views
from lastro.payments.model import PAYMENT, RAIL, PaymentStatus
from lastro.payments.service import Pay
from lastro.risk.spending import REFUSALS, DeviceId, Location, Spend, assess
from lastro.values.money import Amount
from lastro.web.calls import Call
from lastro.web.inputs import Id
from lastro.web.pages import Page, TextQuery, page
from lastro.web.routing import Routes

routes = Routes("Payments")

READ = "payments:read"
WRITE = "payments:write"


class NewPayment(DescribedBody, kw_only=True):
    source: Id
    destination: Id
    amount: Amount
    fee: NewFee | None = None
    device_id: DeviceId | None = None
    location: Location | None = None


class PaymentQuery(TextQuery, kw_only=True):
    source: Id | None = None
    destination: Id | None = None
    status: PaymentStatus | None = None


@routes.post("/v1/payments", scope=WRITE, rail=RAIL, audited=False, moves_money=True, refusals=REFUSALS)
async def create_payment(call: Call, body: NewPayment) -> views.Payment:
    """A customer pays another account of this bank. Read `status`: a payment that risk refuses is still a 201."""
    spend = Spend(
        rail=RAIL,
        source=ACCOUNT.parse(body.source),
        destination=ACCOUNT.parse(body.destination),
        amount=body.amount,
        counterparty=body.destination,
        fee=body.fee.fee if body.fee else None,
        device_id=body.device_id,
        location=body.location,
        text=body.text,
        posts_at_once=True,
    )
    return views.payment(await call.run(Pay(await assess(call.bank, spend)), recall=store.read_payments))


@routes.get("/v1/payments", scope=READ)
async def list_payments(call: Call, query: PaymentQuery) -> Page[views.Payment]:
    fetch = partial(
        store.list_payments,
        source=ACCOUNT.parse_optional(query.source),
        destination=ACCOUNT.parse_optional(query.destination),
        status=query.status,
        reference=query.reference,
        metadata=query.metadata,
    )
    return await page(call, query, fetch, views.payment)


@routes.get("/v1/payments/{id}", scope=READ)
async def get_payment(call: Call, id: str) -> views.Payment:
    return views.payment(await call.find(store.read_payments, PAYMENT.parse(id)))
