"""One intent, one effect: what an idempotency key stores, and what a later request with that key is told."""

import hashlib

import msgspec

from lastro.storage.tables import Table
from lastro.values.errors import IdempotencyKeyReused, Problem, Refusal
from lastro.values.ids import IdKind, number_of


class Claim(msgspec.Struct, frozen=True, gc=False):
    """A request's claim on an idempotency key."""

    key: bytes
    fingerprint: bytes


class Replay(msgspec.Struct, frozen=True, gc=False):
    """The outcome of a request that had already succeeded: the number of its resource."""

    number: int


class SettledKey(msgspec.Struct, frozen=True, gc=False):
    resource: int | None
    key: bytes
    fingerprint: bytes
    kind: str | None
    refusal: str | None

    @classmethod
    def refused(cls, claim: Claim, refusal: Refusal) -> "SettledKey":
        if refusal.subject is None:
            return cls(None, claim.key, claim.fingerprint, None, refusal.code)
        kind = refusal.subject.partition("_")[0]
        return cls(number_of(refusal.subject), claim.key, claim.fingerprint, kind, refusal.code)

    @property
    def resource_id(self) -> str | None:
        return IdKind(self.kind).format(self.resource) if self.kind and self.resource is not None else None

    def answer(self, claim: Claim) -> Replay | Problem:
        if claim.fingerprint != self.fingerprint:
            return IdempotencyKeyReused()
        if self.refusal is None:
            return Replay(self.resource or 0)
        refusal = Problem.by_code[self.refusal]()
        refusal.subject = self.resource_id
        refusal.replayed = True
        return refusal


IDEMPOTENCY_KEYS = Table("idempotency_keys", SettledKey, key="key")


class Claims:
    """Makes claims. Both digests are keyed, so nobody can search for a collision or test a guess against a row."""

    def __init__(self, digest_key: bytes) -> None:
        # 15 bytes and a length byte fill an index slot exactly.
        self._keys = hashlib.blake2b(key=digest_key, digest_size=15, person=b"idempotency key")
        self._requests = hashlib.blake2b(key=digest_key, digest_size=8, person=b"request")
        self._encode = msgspec.json.Encoder(order="sorted").encode

    def key(self, scope: str, key: str) -> bytes:
        digest = self._keys.copy()
        digest.update(f"{scope}\0{key}".encode())
        return digest.digest()

    def claim(self, scope: str, key: str, request: object) -> Claim:
        digest = self._requests.copy()
        digest.update(self._encode(request))
        return Claim(self.key(scope, key), digest.digest())
