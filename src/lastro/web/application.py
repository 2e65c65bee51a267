"""The ASGI application: what every request goes through on the way to its handler and back."""

import asyncio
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
from lastro.web.calls import Call, Gate
from lastro.web.context import Bank
from lastro.web.inputs import Body, Query, decode_body, decode_query, idempotency_key
from lastro.web.problems import REPLAYED_HEADER, send_problem
from lastro.web.routing import PUBLIC, Route

BODY_BYTES_IN_FLIGHT = 32 * 1024 * 1024
_SMALL_BODY_BYTES = 4096
_UPLOAD_TIMEOUT_SECONDS = 60


def create_application(bank: Bank, gate: Gate) -> falcon.asgi.App[Request, Response]:
    routes = [*bank.routes, *health.routes]
    application = falcon.asgi.App()
    application.req_options.strip_url_path_trailing_slash = True
    allowance = _Allowance()
    responders = defaultdict[str, dict[str, object]](dict)
    for route in routes:
        responders[route.path][f"on_{route.method.lower()}"] = _responder(route, bank, gate, allowance)
    for path, by_method in responders.items():
        application.add_route(path, SimpleNamespace(**by_method))
    documentation.add_to(application, routes)
    application.add_error_handler(falcon.HTTPError, _send_routing_error)
    return application


class _Allowance:
    """Bounds the memory that large bodies take together, from their first byte until their answer."""

    def __init__(self) -> None:
        self.bytes_left = BODY_BYTES_IN_FLIGHT


def _responder(route: Route, bank: Bank, gate: Gate, allowance: _Allowance) -> Callable[..., Awaitable[None]]:
    body_type, query_type = route.annotation("body"), route.annotation("query")
    decoder = msgspec.json.Decoder(body_type or Body)
    no_query = (query_type or Query)()
    encode = msgspec.json.Encoder().encode
    operation = route.path if route.method == "POST" else f"{route.method} {route.path}"
    is_public, has_body = route.scope == PUBLIC, route.writes

    async def respond(request: Request, response: Response, **fields: str) -> None:
        call = Call(bank, route)
        reserved_bytes = 0
        try:
            if not is_public:
                authorization = request.get_header("Authorization") or ""
                call.caller = gate.recall(authorization) or await gate.check(authorization)
                gate.admit(call.caller, route)
            arguments: dict[str, Any] = {**fields}
            query = decode_query(request.params, type(no_query)) if request.query_string and not is_public else no_query
            if query_type:
                arguments["query"] = query
            if has_body:
                key = _idempotency_key(route, request)
                length = request.content_length
                if length is None and not request.get_header("Transfer-Encoding"):
                    length = 0
                if length is not None and length <= _SMALL_BODY_BYTES:
                    raw = await request.stream.readall()
                else:
                    reserved_bytes = _reserve(allowance, route, length)
                    raw = await _read_large_body(request, route)
                body = decode_body(decoder, raw)
                if body_type:
                    arguments["body"] = body
                if key:
                    call.claim = call.claim_for(key, operation, fields, body)
            result = await route.handler(call, **arguments)
            response.data = None if result is None else encode(result)
            response.status = route.status
            if call.replayed:
                response.set_header(REPLAYED_HEADER, "true")
        except falcon.HTTPError:
            raise
        except Exception as error:
            send_problem(response, _as_problem(error, call))
        finally:
            allowance.bytes_left += reserved_bytes

    return respond


def _idempotency_key(route: Route, request: Request) -> str | None:
    header = request.get_header("Idempotency-Key") if route.takes_idempotency_key else None
    if header:
        return idempotency_key(header, field="Idempotency-Key")
    if route.needs_idempotency_key:
        raise errors.IdempotencyKeyMissing
    return None


def _reserve(allowance: _Allowance, route: Route, length: int | None) -> int:
    wanted = route.max_body_bytes if length is None else length
    if wanted > route.max_body_bytes:
        raise _too_large(route)
    if wanted > allowance.bytes_left:
        raise errors.Unavailable
    allowance.bytes_left -= wanted
    return wanted


async def _read_large_body(request: Request, route: Route) -> bytes:
    try:
        async with asyncio.timeout(_UPLOAD_TIMEOUT_SECONDS):
            body = await request.stream.read(route.max_body_bytes + 1)
    except TimeoutError:
        raise errors.InvalidRequest(f"The body did not arrive within {_UPLOAD_TIMEOUT_SECONDS} seconds.") from None
    if len(body) > route.max_body_bytes:
        raise _too_large(route)
    return body


def _too_large(route: Route) -> errors.Problem:
    return errors.BodyTooLarge(f"The body of this request may have at most {route.max_body_bytes} bytes.")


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
