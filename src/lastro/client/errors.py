"""What a call can raise. OutcomeUnknown is no ApiError, so that catching failures never catches it."""

from collections.abc import Sequence

import msgspec


class Problem(msgspec.Struct, frozen=True):
    status: int
    code: str
    detail: str
    field: str | None = None
    subject: str | None = None


class LastroError(Exception):
    pass


class ApiError(LastroError):
    """No try of this call took effect."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.status = problem.status
        self.code = problem.code
        self.detail = problem.detail
        self.field = problem.field
        self.subject = problem.subject

    def __str__(self) -> str:
        return f"{self.detail} ({self.code})"


class Refused(ApiError):
    """A business rule said no. That is final for the idempotency key."""


class KeyReused(ApiError):
    """The idempotency key belongs to a different request."""


class NotFound(ApiError):
    pass


class Unavailable(ApiError):
    """The server could not be reached, or turned every try away."""


class OutcomeUnknown(LastroError):
    """The call may have taken effect. Make it again with the same `key`, and never with a new one."""

    def __init__(self, keys: Sequence[str], cause: str) -> None:
        super().__init__(keys, cause)
        self.keys = keys
        """For a batch, those of its items."""
        self.key = keys[0] if keys else None
        self.cause = cause

    def __str__(self) -> str:
        advice = f"with the key {self.key}" if len(self.keys) == 1 else "with the same items"
        return f"The outcome is unknown: {self.cause.rstrip('.')}. Send it again {advice}."


class InvalidWebhook(LastroError):
    """The delivery is not from Lastro, or is too old. Do not act on it."""


def error_for(problem: Problem) -> ApiError:
    if problem.code == "idempotency_key_reused":
        return KeyReused(problem)
    return {404: NotFound, 422: Refused, 429: Unavailable, 503: Unavailable}.get(problem.status, ApiError)(problem)
