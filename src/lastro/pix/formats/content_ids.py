"""The digests by which a participant and the DICT check that they hold the same keys."""

import hmac
import uuid
from collections.abc import Iterable, Mapping
from functools import reduce
from operator import xor


def content_id(entry: Mapping[str, str], request_id: str, *, account: str = "Account", owner: str = "Owner") -> str:
    """An entry's CID. A claim has the same fields, with other names for the account and the owner."""
    paths = [
        "KeyType",
        "Key",
        *(f"{owner}/{name}" for name in ("TaxIdNumber", "Name", "TradeName")),
        *(f"{account}/{name}" for name in ("Participant", "Branch", "AccountNumber", "AccountType")),
    ]
    attributes = "&".join(entry.get(path, "") for path in paths)
    return hmac.digest(uuid.UUID(request_id).bytes, attributes.encode(), "sha256").hex()


def sync_verifier(content_ids: Iterable[str]) -> str:
    """The VSync of a set of entries."""
    return f"{reduce(xor, (int(one, 16) for one in content_ids), 0):064x}"
