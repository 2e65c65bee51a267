"""Errors that users see. A class carries its HTTP status and stable code; its docstring is its default message."""

from typing import ClassVar


class SetupError(Exception):
    """A command cannot run as it was asked to. The message tells the operator what to mend."""


class Problem(Exception):
    """An error that an API caller is told about."""

    status: ClassVar[int]
    code: ClassVar[str]
    by_code: ClassVar[dict[str, type["Problem"]]] = {}

    def __init_subclass__(cls, *, code: str | None = None, status: int | None = None) -> None:
        if status:
            cls.status = status
        if code:
            cls.code = code
            Problem.by_code[code] = cls

    def __init__(self, detail: str | None = None, *, field: str | None = None, subject: str | None = None) -> None:
        self.detail = detail or self.__doc__ or ""
        self.field = field
        self.subject = subject
        self.replayed = False
        super().__init__(self.detail)


class Refusal(Problem, status=422):
    """A business rule says no. That is final for the idempotency key, which remembers the code and the subject."""

    def __init__(self, subject: str | None = None) -> None:
        super().__init__(subject=subject)


class InvalidRequest(Problem, code="invalid_request", status=400):
    """The request is not valid."""


class IdempotencyKeyMissing(Problem, code="idempotency_key_missing", status=400):
    """This request moves or holds money, so it needs an Idempotency-Key header."""


class Unauthorized(Problem, code="unauthorized", status=401):
    """Send a valid API key, as `Authorization: Bearer KEY`."""


class Forbidden(Problem, code="forbidden", status=403):
    """The API key lacks a scope that this request needs."""


class NotFound(Problem, code="not_found", status=404):
    """There is no such resource."""


class MethodNotAllowed(Problem, code="method_not_allowed", status=405):
    """This path does not take that method."""


class BodyTooLarge(Problem, code="body_too_large", status=413):
    """The request's body is too large."""


class IdempotencyKeyReused(Problem, code="idempotency_key_reused", status=422):
    """This idempotency key was already used for a different request."""


class RateLimited(Problem, code="rate_limited", status=429):
    """This API client is sending too fast. Wait a second, then send the same request again."""


class InternalError(Problem, code="internal_error", status=500):
    """A fault in the server stopped this request."""


class Unavailable(Problem, code="unavailable", status=503):
    """This try did nothing. Send the same request again, with the same idempotency key."""


class OutcomeUnknown(Problem, code="outcome_unknown", status=503):
    """The request may have taken effect. Send it again, with the same idempotency key, to find out."""
