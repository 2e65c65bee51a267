"""Passwords and one-time codes."""

import asyncio
import hmac
import time
import unicodedata
from collections.abc import Callable
from contextlib import suppress

import argon2
import pyotp

from lastro.values.errors import RateLimited
from lastro.web.context import Bank

_STEP_SECONDS = 30
_MOST_WAITING = 20


class Passwords:
    """A hash takes 64 MiB and a core, and anyone may ask for one. So they run one at a time, off the event loop."""

    def __init__(self, bank: Bank) -> None:
        self._hasher = argon2.PasswordHasher()
        self._turn = asyncio.Lock()
        self._waiting = 0

    async def hash(self, password: str) -> str:
        return await self._in_turn(self._hasher.hash, password)

    async def matching_hash(self, stored: str | None, password: str) -> str | None:
        if stored is None:  # the same work, so that the time taken does not tell which names exist
            await self.hash(password)
            return None
        with suppress(argon2.exceptions.VerificationError):
            await self._in_turn(lambda typed: str(self._hasher.verify(stored, typed)), password)
            return stored
        return None

    async def _in_turn(self, work: Callable[[str], str], password: str) -> str:
        if self._waiting >= _MOST_WAITING:
            raise RateLimited("Too many people are signing in. Try again in a moment.")
        self._waiting += 1
        try:
            async with self._turn:  # keyboards spell an accented letter in more than one way
                return await asyncio.to_thread(work, unicodedata.normalize("NFKC", password))
        finally:
            self._waiting -= 1


def matching_step(secret: str, code: str) -> int | None:
    """Allows one step of drift either way, and the space that apps show inside a code."""
    typed, now = "".join(code.split()).encode(), int(time.time()) // _STEP_SECONDS
    codes = {step: pyotp.HOTP(secret).at(step).encode() for step in (now - 1, now, now + 1)}
    return max((step for step, expected in codes.items() if hmac.compare_digest(expected, typed)), default=None)
