"""What every request goes through on the way to its handler and back. It speaks RSGI, Granian's own interface."""

from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from falcon.routing import CompiledRouter
from falcon.uri import parse_query_string
from granian.rsgi import Headers, RSGIProtocolClosed, Scope

from lastro.telemetry.logs import log_fault
from lastro.values import errors
from lastro.web import documentation, health
from lastro.web.bodies import Bodies
from lastro.web.calls import Call, Gate
from lastro.web.context import Bank
from lastro.web.inputs import Body, Query, decode_body, decode_query, idempotency_key
from lastro.web.problems import REPLAYED_HEADER, problem_response
from lastro.web.raw import RawRequest, RawResponse
from lastro.web.routing import PUBLIC, Route

Responder = Callable[[Scope, Any, dict[str, str]], Awaitable[None]]

_JSON = [("content-type", "application/json")]
_REPLAYED_JSON = [*_JSON, (REPLAYED_HEADER, "true")]


class _Resource:
    def __init__(self) -> None:
        self.responders: dict[str, Responder] = {}


def create_application(bank: Bank, gate: Gate) -> Callable[[Scope, Any], Awaitable[None]]:
    routes = [*bank.routes, *health.routes]
    resources, bodies, router = defaultdict[str, _Resource](_Resource), Bodies(), CompiledRouter()
    for route in (*routes, *documentation.routes_for(routes)):
        resources[route.path].responders[route.method] = _responder(route, bank, gate, bodies)
    for path, resource in resources.items():
        router.add_route(path, resource)

    async def application(request: Scope, connection: Any) -> None:
        found: Any = router.find(request.path)
        if found is None:
            await _send(connection, problem_response(errors.NotFound("There is no such route. /docs lists them.")))
        elif respond := found[0].responders.get(request.method):
            await respond(request, connection, found[2])
        else:
            await _send(
                connection, problem_response(errors.MethodNotAllowed(), {"Allow": ", ".join(found[0].responders)})
            )

    return application


def _responder(route: Route, bank: Bank, gate: Gate, bodies: Bodies) -> Responder:
    body_type, query_type = route.annotation("body"), route.annotation("query")
    decoder = msgspec.json.Decoder(body_type or Body)
    no_query = (query_type or Query)()
    encode = msgspec.json.Encoder().encode
    operation = route.path if route.method == "POST" else f"{route.method} {route.path}"
    is_public, has_body = route.scope == PUBLIC, route.writes
    checks_query = not route.raw and bool(query_type or not is_public)

    async def respond(request: Scope, connection: Any, fields: dict[str, str]) -> None:
        call, headers, raw = Call(bank, route), request.headers, b""
        try:
            if not is_public:
                authorization = headers.get("authorization") or ""
                call.caller = gate.recall(authorization) or await gate.check(authorization)
                gate.admit(call.caller, route)
            arguments: dict[str, Any] = {**fields}
            query = no_query
            if checks_query and request.query_string:
                query = decode_query(parse_query_string(request.query_string, keep_blank=True), type(no_query))
            if query_type:
                arguments["query"] = query
            if route.raw:
                raw = await bodies.read(headers, connection, limit=route.max_body_bytes) if has_body else b""
                readable = {name: value for name in headers.keys() if (value := headers.get(name))}  # noqa: SIM118
                arguments["request"] = RawRequest(route.method, readable, request.query_string, raw)
            elif has_body:
                key = _idempotency_key(route, headers)
                raw = await bodies.read(headers, connection, limit=route.max_body_bytes)
                body = decode_body(decoder, raw)
                if body_type:
                    arguments["body"] = body
                if key:
                    call.claim = call.claim_for(key, operation, fields, body)
            result = await route.handler(call, **arguments)
            if type(result) is RawResponse:
                await _send(connection, result)
            elif result is None:
                connection.write(call.status, [])
            else:
                connection.write_bytes(call.status, _REPLAYED_JSON if call.replayed else _JSON, encode(result))
        except Exception as error:
            await _send(connection, problem_response(_as_problem(error, call)))
        finally:
            if raw:
                bodies.release(raw)

    return respond


async def _send(connection: Any, response: RawResponse) -> None:
    headers = {"content-type": response.content_type, "x-content-type-options": "nosniff", **response.headers}
    if isinstance(response.body, bytes):
        connection.write_bytes(response.status, list(headers.items()), response.body)
        return
    stream = connection.writer(response.status, list(headers.items()))
    try:
        async for chunk in response.body:
            await stream.write_bytes(chunk)
    except Exception as error:
        stream.abort()
        if not isinstance(error, errors.Problem | RSGIProtocolClosed):
            log_fault("stream_failed", error)


def _idempotency_key(route: Route, headers: Headers) -> str | None:
    # Granian gives None for a header that is not ASCII. Such a key must be refused, never ignored.
    if (
        route.takes_idempotency_key
        and "idempotency-key" in headers
        and (header := headers.get("idempotency-key")) != ""
    ):
        return idempotency_key(header or "", field="Idempotency-Key")
    if route.needs_idempotency_key:
        raise errors.IdempotencyKeyMissing
    return None


def _as_problem(error: Exception, call: Call) -> errors.Problem:
    if not isinstance(error, errors.Problem):
        log_fault("request_failed", error)
    if call.took_effect:  # every other error promises that no money moved
        return errors.OutcomeUnknown()
    return error.with_traceback(None) if isinstance(error, errors.Problem) else errors.InternalError()
