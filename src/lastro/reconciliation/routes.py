from typing import Annotated

import msgspec
from msgspec import Meta

from lastro.reconciliation import model
from lastro.reconciliation.model import RECONCILIATION, RECONCILIATIONS
from lastro.values.clock import Instant
from lastro.web.calls import Call
from lastro.web.inputs import Id
from lastro.web.pages import Page, PageQuery, page_of_rows
from lastro.web.routing import Routes

routes = Routes("Reconciliation")

READ = "reconciliation:read"


class Reconciliation(msgspec.Struct):
    id: Annotated[str, Meta(description="The `subject` of the cases that it opened.")]
    source: str
    period: str
    matched: int
    discrepancies: int
    gap: Annotated[int, Meta(description="The sizes of the differences, added up.")]
    created_at: Instant


class ReconciliationQuery(PageQuery, kw_only=True):
    source: Id | None = None


def view(row: model.Reconciliation) -> Reconciliation:
    return Reconciliation(
        RECONCILIATION.format(row.number),
        row.source,
        row.period,
        row.matched,
        row.discrepancies,
        row.gap,
        row.created_at,
    )


@routes.get("/v1/reconciliations", scope=READ)
async def list_reconciliations(call: Call, query: ReconciliationQuery) -> Page[Reconciliation]:
    return await page_of_rows(call, query, RECONCILIATIONS, view, source=query.source)


@routes.get("/v1/reconciliations/{id}", scope=READ)
async def get_reconciliation(call: Call, id: str) -> Reconciliation:
    return view(await call.find(RECONCILIATIONS.by_key, RECONCILIATION.parse(id)))
