from lastro.sandbox.spi.launcher import simulating
from lastro.sandbox.spi.routes import remember_listener, routes
from lastro.web.context import Context

CONTEXT = Context(sandbox_routes=routes, on_open=[simulating], on_serve=[remember_listener])
