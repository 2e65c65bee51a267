from lastro.access.privacy import NOT_PERSONAL, PersonalData
from lastro.closing.model import CLOSINGS
from lastro.closing.routes import routes
from lastro.storage.books.model import Books, Projection
from lastro.web.context import Context

CONTEXT = Context(
    routes=routes,
    books=Books(projections=[Projection.of_events(CLOSINGS)]),
    extensions=[PersonalData(tables={"closings": NOT_PERSONAL})],
)
