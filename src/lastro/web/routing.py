"""How a context declares its routes."""

import inspect
import typing
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from lastro.values.errors import Problem

Handler = TypeVar("Handler", bound=Callable[..., Awaitable[Any]])

PUBLIC = "public"
"""In place of a scope: the route needs no API key."""
ANY_SCOPE = "any"
"""In place of a scope: any valid API key will do."""

MAX_BODY_BYTES = 256 * 1024


@dataclass(frozen=True)
class Route:
    """The handler takes a Call, the path's fields, and perhaps `body` and `query`. Its annotations are the schema."""

    method: str
    path: str
    handler: Callable[..., Awaitable[Any]]
    tag: str
    scope: str
    status: int
    needs_idempotency_key: bool
    takes_idempotency_key: bool
    max_body_bytes: int
    refusals: Sequence[type[Problem]]

    def annotation(self, name: str) -> Any:
        return typing.get_type_hints(self.handler, include_extras=True).get(name)

    @property
    def description(self) -> str:
        return inspect.getdoc(self.handler) or ""


class Routes(list[Route]):
    def __init__(self, tag: str) -> None:
        self._tag = tag

    def get(self, path: str, *, scope: str) -> Callable[[Handler], Handler]:
        def declare(handler: Handler) -> Handler:
            self.append(Route("GET", path, handler, self._tag, scope, 200, False, False, 0, ()))
            return handler

        return declare

    def post(
        self,
        path: str,
        *,
        scope: str,
        status: int = 201,
        moves_money: bool = False,
        keyed_by_item: bool = False,
        max_body_bytes: int = MAX_BODY_BYTES,
        refusals: Sequence[type[Problem]] = (),
    ) -> Callable[[Handler], Handler]:
        def declare(handler: Handler) -> Handler:
            self.append(
                Route(
                    "POST",
                    path,
                    handler,
                    self._tag,
                    scope,
                    status,
                    moves_money,
                    not keyed_by_item,
                    max_body_bytes,
                    refusals,
                )
            )
            return handler

        return declare
