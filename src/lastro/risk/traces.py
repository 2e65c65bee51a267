"""Devices, counterparties and places, in the forms in which they are stored."""

import math

import msgspec
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from lastro.access.keyring import Keyring
from lastro.access.master_keys import decrypt, encrypt
from lastro.risk.model import Location, SubjectType
from lastro.web.context import Bank

_EARTH_RADIUS_KM = 6371.0


class Traces:
    def __init__(self, bank: Bank) -> None:
        self.keyring = bank.get(Keyring)

    def fingerprint(self, subject_type: SubjectType, text: str) -> int:
        """Negative, so that it is never an account's number."""
        return ~(int.from_bytes(self.keyring.digest(f"risk {subject_type}", text.strip())[:8]) >> 1)

    def seal_place(self, account: int, location: Location) -> bytes:
        place = msgspec.msgpack.encode((location.latitude, location.longitude))
        return encrypt(self._place_key(account), place, bound_to="place")

    def unseal_place(self, account: int, ciphertext: bytes) -> Location:
        latitude, longitude = msgspec.msgpack.decode(decrypt(self._place_key(account), ciphertext, bound_to="place"))
        return Location(latitude=latitude, longitude=longitude)

    def _place_key(self, account: int) -> AESGCM:
        return AESGCM(self.keyring.digest("risk place key", str(account)))


def distance_km(one: Location, other: Location) -> float:
    """Along the great circle, by the haversine formula."""
    north, east = math.radians(other.latitude - one.latitude), math.radians(other.longitude - one.longitude)
    narrowing = math.cos(math.radians(one.latitude)) * math.cos(math.radians(other.latitude))
    haversine = math.sin(north / 2) ** 2 + narrowing * math.sin(east / 2) ** 2
    return 2 * _EARTH_RADIUS_KM * math.asin(math.sqrt(min(1.0, haversine)))
