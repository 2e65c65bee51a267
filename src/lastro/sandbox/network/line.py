"""The simulator's ISO 8583 line to the issuer."""

import asyncio
from contextlib import suppress
from urllib.parse import urlsplit

import iso8583
from iso8583.specs import default

Fields = dict[str, str]

_PATIENCE_SECONDS = 8


async def exchange(url: str, request: Fields, *, deliveries: int = 1) -> Fields | None:
    """Sends a message and its repeats, and returns the last reply. None is silence."""
    address, reply = urlsplit(url), None
    with suppress(OSError, asyncio.IncompleteReadError):
        async with asyncio.timeout(_PATIENCE_SECONDS):
            reader, writer = await asyncio.open_connection(address.hostname, address.port)
            try:
                for delivery in range(deliveries):
                    frame = iso8583.encode(request | {"t": request["t"][:3] + str(min(delivery, 1))}, default)[0]
                    writer.write(len(frame).to_bytes(2) + frame)
                    length = int.from_bytes(await reader.readexactly(2))
                    reply = iso8583.decode(await reader.readexactly(length), default)[0]
            finally:
                writer.close()
    return reply
