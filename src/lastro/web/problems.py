"""Errors as RFC 9457 problem details."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Annotated

import msgspec
from msgspec import Meta

from lastro.values.errors import Problem
from lastro.web.raw import RawResponse

MEDIA_TYPE = "application/problem+json"
REPLAYED_HEADER = "Idempotent-Replayed"

_HEADERS = {
    HTTPStatus.UNAUTHORIZED: {"WWW-Authenticate": "Bearer"},
    HTTPStatus.TOO_MANY_REQUESTS: {"Retry-After": "1"},
    HTTPStatus.SERVICE_UNAVAILABLE: {"Retry-After": "1"},
}


class ProblemDetails(msgspec.Struct, omit_defaults=True):
    type: str
    title: str
    status: int
    code: Annotated[str, Meta(description="Stable: branch on this.")]
    detail: str
    field: Annotated[str, Meta(description="The part of the request that is wrong.")] | None = None
    subject: Annotated[str, Meta(description="The id of the resource that a refusal is about.")] | None = None


def problem_response(problem: Problem, headers: Mapping[str, str] | None = None) -> RawResponse:
    status = HTTPStatus(problem.status)
    details = ProblemDetails(
        "about:blank", status.phrase, status, problem.code, problem.detail, problem.field, problem.subject
    )
    replayed = {REPLAYED_HEADER: "true"} if problem.replayed else {}
    all_headers = {**_HEADERS.get(status, {}), **replayed, **(headers or {})}
    return RawResponse(problem.status, MEDIA_TYPE, msgspec.json.encode(details), all_headers)
