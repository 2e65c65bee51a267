from typing import Annotated, Literal

from msgspec import Meta

from lastro.sandbox.faults import Faults
from lastro.web.calls import Call
from lastro.web.context import Context
from lastro.web.inputs import Body
from lastro.web.routing import Routes

routes = Routes("Sandbox")

_FAULT = r"^(lose_request|lose_response|http_500|unavailable|reject:[A-Za-z0-9_.-]{1,64})$(?!\n)"


class Fault(Body):
    target: Literal["bureau"]
    fault: Annotated[str, Meta(pattern=_FAULT, examples=["unavailable"])]


@routes.post("/sandbox/faults", scope="sandbox:write")
async def inject_fault(call: Call, body: Fault) -> Fault:
    """Makes a simulator misbehave until the faults are deleted."""
    call.bank.get(Faults).set(body.target, body.fault)
    return body


@routes.delete("/sandbox/faults", scope="sandbox:write", status=204)
async def delete_faults(call: Call) -> None:
    call.bank.get(Faults).clear()


CONTEXT = Context(sandbox_routes=routes)
