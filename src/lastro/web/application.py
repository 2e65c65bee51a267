"""The ASGI application: what every request goes through on the way to its handler and back."""

from collections import defaultdict
from collections.abc import Awaitable, Callable
from types import SimpleNamespace
from typing import Any

import falcon
import falcon.asgi
import msgspec
from falcon.asgi import Request, Response

from lastro.telemetry.logs import log_fault
from lastro.values import errors
from lastro.web import documentation, health
from lastro.web.bodies import Bodies
from lastro.web.calls import Call, Gate
from lastro.web.context import Bank
from lastro.web.inputs import Body, Query, decode_body, decode_query, idempotency_key
from lastro.web.problems import REPLAYED_HEADER, send_problem
from lastro.web.raw import RawRequest, RawResponse
from lastro.web.routing import PUBLIC, Route


def create_application(bank: Bank, gate: Gate) -> falcon.asgi.App[Request, Response]:
    routes = [*bank.routes, *health.routes]
    application = falcon.asgi.App()
    bodies = Bodies()
    responders = defaultdict[str, dict[str, object]](dict)
    for route in routes:
        responders[route.path][f"on_{route.method.lower()}"] = _responder(route, bank, gate, bodies)
    for path, by_method in responders.items():
        application.add_route(path, SimpleNamespace(**by_method))
    documentation.add_to(application, routes)
    application.add_error_handler(falcon.HTTPError, _send_routing_error)
    return application


def _responder(route: Route, bank: Bank, gate: Gate, bodies: Bodies) -> Callable[..., Awaitable[None]]:
    body_type, query_type = route.annotation("body"), route.annotation("query")
    decoder = msgspec.json.Decoder(body_type or Body)
    no_query = (query_type or Query)()
    encode = msgspec.json.Encoder().encode
    operation = route.path if route.method == "POST" else f"{route.method} {route.path}"
    is_public, has_body = route.scope == PUBLIC, route.writes
    checks_query = not route.raw and bool(query_type or not is_public)

    async def respond(request: Request, response: Response, **fields: str) -> None:
        call = Call(bank, route)
        raw = b""
        try:
            if not is_public:
                authorization = request.get_header("Authorization") or ""
                call.caller = gate.recall(authorization) or await gate.check(authorization)
                gate.admit(call.caller, route)
            arguments: dict[str, Any] = {**fields}
            query = decode_query(request.params, type(no_query)) if checks_query and request.query_string else no_query
            if query_type:
                arguments["query"] = query
            if route.raw:
                raw = await bodies.read(request, limit=route.max_body_bytes) if has_body else b""
                arguments["request"] = RawRequest(route.method, request.headers, request.query_string, raw)
            elif has_body:
                key = _idempotency_key(route, request)
                raw = await bodies.read(request, limit=route.max_body_bytes)
                body = decode_body(decoder, raw)
                if body_type:
                    arguments["body"] = body
                if key:
                    call.claim = call.claim_for(key, operation, fields, body)
            result = await route.handler(call, **arguments)
            if type(result) is RawResponse:
                response.status, response.content_type, response.data, headers = result
                response.set_headers({"X-Content-Type-Options": "nosniff", **headers})
            else:
                response.data = None if result is None else encode(result)
                response.status = call.status
            if call.replayed:
                response.set_header(REPLAYED_HEADER, "true")
        except falcon.HTTPError:
            raise
        except Exception as error:
            send_problem(response, _as_problem(error, call))
        finally:
            if raw:
                bodies.release(raw)

    return respond


def _idempotency_key(route: Route, request: Request) -> str | None:
    header = request.get_header("Idempotency-Key") if route.takes_idempotency_key else None
    if header:
        return idempotency_key(header, field="Idempotency-Key")
    if route.needs_idempotency_key:
        raise errors.IdempotencyKeyMissing
    return None


def _as_problem(error: Exception, call: Call) -> errors.Problem:
    if not isinstance(error, errors.Problem):
        log_fault("request_failed", error)
    if call.took_effect:  # every other error promises that no money moved
        return errors.OutcomeUnknown()
    return error.with_traceback(None) if isinstance(error, errors.Problem) else errors.InternalError()


async def _send_routing_error(
    request: Request, response: Response | None, error: falcon.HTTPError, fields: dict[str, Any], **_: object
) -> None:
    known = {404: errors.NotFound("There is no such route. /docs lists them."), 405: errors.MethodNotAllowed()}
    if response:
        response.set_headers(error.headers or {})
        send_problem(response, known.get(error.status_code) or errors.InvalidRequest(error.description))
