"""Probes for load balancers and orchestrators."""

import msgspec

from lastro.web.calls import Call
from lastro.web.routing import PUBLIC, Routes

routes = Routes("Health")


class Health(msgspec.Struct):
    status: str


@routes.get("/healthz", scope=PUBLIC)
async def check_health(call: Call) -> Health:
    """Answers while the process runs, whatever the state of the database."""
    return Health("alive")


@routes.get("/readyz", scope=PUBLIC)
async def check_readiness(call: Call) -> Health:
    """Answers 200 only after a commit has gone through."""
    await call.shard.writer.confirm()
    return Health("ready")
