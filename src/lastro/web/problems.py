"""Errors as RFC 9457 problem details."""

from http import HTTPStatus
from typing import Annotated

import msgspec
from falcon.asgi import Response
from msgspec import Meta

from lastro.values.errors import Problem

MEDIA_TYPE = "application/problem+json"
REPLAYED_HEADER = "Idempotent-Replayed"


class ProblemDetails(msgspec.Struct, omit_defaults=True):
    type: str
    title: str
    status: int
    code: Annotated[str, Meta(description="Stable: branch on this.")]
    detail: str
    field: Annotated[str, Meta(description="The part of the request that is wrong.")] | None = None
    subject: Annotated[str, Meta(description="The id of the resource that a refusal is about.")] | None = None


def send_problem(response: Response, problem: Problem) -> None:
    response.status = problem.status
    response.content_type = MEDIA_TYPE
    title = HTTPStatus(problem.status).phrase
    response.data = msgspec.json.encode(
        ProblemDetails(
            "about:blank", title, problem.status, problem.code, problem.detail, problem.field, problem.subject
        )
    )
    if problem.replayed:
        response.set_header(REPLAYED_HEADER, "true")
    if problem.status == HTTPStatus.UNAUTHORIZED:
        response.set_header("WWW-Authenticate", "Bearer")
    if problem.status in (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE):
        response.set_header("Retry-After", "1")
