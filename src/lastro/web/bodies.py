"""Reading request bodies within bounds: each route's own, and one for all large bodies together."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

from granian.rsgi import Headers, RSGIProtocolClosed, RSGIReadError

from lastro.values.errors import BodyTooLarge, InvalidRequest, Unavailable

BYTES_IN_FLIGHT = 32 * 1024 * 1024
_FREE_BYTES = 8192
_UPLOAD_TIMEOUT_SECONDS = 60
_DISCARD_SECONDS = 0.5


class Bodies:
    """A large body is charged as it arrives, and until its answer, since what was decoded from it lives that long."""

    def __init__(self) -> None:
        self.bytes_left = BYTES_IN_FLIGHT

    async def read(self, headers: Headers, connection: Any, *, limit: int) -> bytes:
        """The caller must `release` what this returns."""
        length = None if "transfer-encoding" in headers else int(headers.get("content-length") or 0)
        try:
            if length is not None and length <= _FREE_BYTES:
                return await connection.read() if length else b""
            return await self._read_large(connection, length, limit)
        except (RSGIReadError, RSGIProtocolClosed):
            raise InvalidRequest("The connection ended before the body did.") from None

    async def _read_large(self, connection: Any, length: int | None, limit: int) -> bytes:
        too_large = BodyTooLarge(f"The body of this request may have at most {limit} bytes.")
        chunks = aiter(connection.reader())
        if length and length > limit:
            await _discard(chunks)
            raise too_large
        body = bytearray()
        try:
            async with asyncio.timeout(_UPLOAD_TIMEOUT_SECONDS):
                async for chunk in chunks:
                    cost = _cost(len(body) + len(chunk)) - _cost(len(body))
                    if len(body) + len(chunk) > limit:
                        raise too_large
                    if cost > self.bytes_left:
                        raise Unavailable
                    self.bytes_left -= cost
                    body += chunk
        except BaseException as error:
            self.release(body)
            if isinstance(error, BodyTooLarge | Unavailable):
                await _discard(chunks)
            if isinstance(error, TimeoutError):
                raise InvalidRequest(f"The body did not arrive within {_UPLOAD_TIMEOUT_SECONDS} seconds.") from None
            raise
        return bytes(body)

    def release(self, body: bytes | bytearray) -> None:
        self.bytes_left += _cost(len(body))


def _cost(size: int) -> int:
    return max(0, size - _FREE_BYTES)


async def _discard(chunks: AsyncIterator[bytes]) -> None:
    """Closing on unread data resets the connection, and a client that is still sending would never see the answer."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_DISCARD_SECONDS):
            async for _ in chunks:
                pass
