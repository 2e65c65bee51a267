"""API keys. Only their digests are stored."""

import hashlib
import re
import secrets
import time
from pathlib import Path

from lastro.access import store
from lastro.storage.folder import write_private
from lastro.storage.schema import Mode
from lastro.storage.shard import Shard
from lastro.values.errors import SetupError, Unauthorized
from lastro.web.application import EVERY_SCOPE
from lastro.web.calls import Caller

ADMIN_CLIENT = "admin"
_TRUST_SECONDS = 2
_MOST_REMEMBERED = 10_000


def _digest(secret: str) -> bytes:
    # A secret has 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode()).digest()


async def ensure_admin_key(shard: Shard, path: Path, mode: Mode) -> None:
    # The file comes first: a crash in between then leaves no valid key that nobody holds.
    if not path.exists():
        write_private(path, f"lastro_{mode}_{secrets.token_hex(32)}")
    secret = path.read_text(encoding="ascii", errors="replace").strip()
    if not re.fullmatch(f"lastro_{mode}_[0-9a-f]{{64}}", secret):
        raise SetupError(f"{path} does not hold a {mode} API key. Delete it, and the next start will write a new one.")
    async with shard.connection() as connection:
        await store.add_api_key(connection, _digest(secret), client=ADMIN_CLIENT, scopes=[EVERY_SCOPE])


class ApiKeys:
    """Checks bearer keys, and trusts each answer for a moment."""

    def __init__(self, shard: Shard) -> None:
        self._shard = shard
        self._checked: dict[str, tuple[Caller, float]] = {}

    def recall(self, authorization: str) -> Caller | None:
        checked = self._checked.get(authorization)
        return checked[0] if checked and time.monotonic() < checked[1] else None

    async def check(self, authorization: str) -> Caller:
        scheme, _, secret = authorization.partition(" ")
        if scheme.lower() != "bearer":
            raise Unauthorized
        trusted_until = time.monotonic() + _TRUST_SECONDS
        caller = await self._shard.read(store.read_callers, _digest(secret.strip()))
        if caller is None:
            raise Unauthorized
        if len(self._checked) >= _MOST_REMEMBERED:
            self._checked.clear()
        self._checked[authorization] = caller, trusted_until
        return caller
