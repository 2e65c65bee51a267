from collections.abc import Mapping
from functools import partial

from msgspec.structs import asdict

from lastro.access.privacy import EraseTexts, Person, PersonalData
from lastro.payments import store, views
from lastro.payments.model import PAYMENTS, PaymentStatus
from lastro.payments.routes import routes
from lastro.payments.service import CHALLENGE_OWNER
from lastro.storage.books.model import Books, Projection
from lastro.web.context import Bank, Context
from lastro.web.events import publish_rows
from lastro.web.pages import every_page


async def _export(bank: Bank, person: Person) -> Mapping[str, object]:
    payments = [
        asdict(views.payment(one))
        for one in await every_page(bank, partial(store.list_payments, source=person.account))
    ]
    return {"payments": [{name: value for name, value in one.items() if name != "risk"} for one in payments]}


async def _erase(bank: Bank, person: Person) -> None:
    async with bank.shard.snapshot() as connection:
        positions = await store.unerased_positions(connection, person.account)
    for start in range(0, len(positions), 500):
        await bank.shard.writer.run(EraseTexts(person, positions[start : start + 500]))


CONTEXT = Context(
    routes=routes,
    events=publish_rows(PAYMENTS, list(PaymentStatus), views.payment),
    books=Books(projections=[Projection.of_events(PAYMENTS)]),
    extensions=[
        CHALLENGE_OWNER,
        PersonalData(
            tables={"payments": "Exported without its score and signals. Its text is erased when retention ends."},
            export=_export,
            erase_finally=_erase,
        ),
    ],
)
