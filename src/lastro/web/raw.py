"""For routes that speak another party's format: their own proof, media type or errors."""

from collections.abc import AsyncIterator, Mapping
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
    body: bytes | AsyncIterator[bytes]
    """An iterator is streamed. If it fails, the connection is cut, so that a part never passes for the whole."""
    headers: Mapping[str, str] = {}
