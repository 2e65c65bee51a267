from lastro.web.context import Context

CONTEXT = Context()
