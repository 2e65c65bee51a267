from lastro.access.privacy import NOT_PERSONAL, PersonalData
from lastro.reconciliation.model import RECONCILIATIONS
from lastro.reconciliation.routes import routes
from lastro.reconciliation.service import DISCREPANCY
from lastro.storage.books.model import Books, Projection
from lastro.web.context import Context

CONTEXT = Context(
    routes=routes,
    books=Books(projections=[Projection.of_events(RECONCILIATIONS)]),
    extensions=[
        DISCREPANCY,
        PersonalData(tables=dict.fromkeys(["reconciliations", "seen_discrepancies"], NOT_PERSONAL)),
    ],
)
