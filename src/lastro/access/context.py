from lastro.access.routes import routes
from lastro.web.context import Context

CONTEXT = Context(routes=routes)
