from lastro.statements import imports, routes
from lastro.web.context import Context

CONTEXT = Context(routes=[*routes.routes, *imports.routes])
