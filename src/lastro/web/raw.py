"""For routes that speak another party's format: their own proof, media type or errors."""

from collections.abc import Mapping
from typing import NamedTuple


class RawRequest(NamedTuple):
    method: str
    headers: Mapping[str, str]
    """With names in lower case."""
    query_string: str
    body: bytes


class RawResponse(NamedTuple):
    status: int
    content_type: str
    body: bytes
    headers: Mapping[str, str] = {}
