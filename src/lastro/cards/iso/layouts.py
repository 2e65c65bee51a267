"""Bytes to fields and back, by pyiso8583's table. The library walks it afresh for every message, which takes an eighth
of an authorisation's time. A network uses only a few bitmaps, so their layouts are kept here.
"""

from functools import lru_cache
from typing import Any, NamedTuple

from iso8583.specs import default

Fields = dict[str, str]

# Merchants' names have accents, and a purchase must not fail for them.
SPEC: dict[str, dict[str, Any]] = {
    **default,
    "43": {**default["43"], "data_enc": "latin-1"},
    "55": {**default["55"], "max_len": 999},
}

_MOST_LAYOUTS = 512
_THIRD_BITMAP = "65"


class _Field(NamedTuple):
    name: str
    length_digits: int
    most_bytes: int
    encoding: str


def _field(number: int) -> _Field:
    spec = SPEC[str(number)]
    return _Field(str(number), spec["len_type"], spec["max_len"], spec["data_enc"])


@lru_cache(_MOST_LAYOUTS)
def _fields_in(bitmaps: bytes) -> list[_Field]:
    return [_field(bit + 1) for bit in range(1, 8 * len(bitmaps)) if bitmaps[bit // 8] & 0x80 >> bit % 8]


@lru_cache(_MOST_LAYOUTS)
def _layout_of(names: tuple[str, ...]) -> tuple[bytes, list[_Field]]:
    bits = sum(1 << 128 - int(name) for name in names if name != "t")
    bitmaps = (bits | 1 << 127).to_bytes(16) if bits % 2**64 else (bits >> 64).to_bytes(8)
    return bitmaps, _fields_in(bitmaps)


def unpack(frame: bytes) -> Fields | None:
    """None unless it is well formed."""
    at = 20 if frame[4:5] >= b"\x80" else 12
    try:
        fields = {"t": frame[:4].decode("ascii")}
        for name, length_digits, length, encoding in _fields_in(frame[4:at]):
            if length_digits:
                digits = frame[at : (at := at + length_digits)]
                if not digits.isdigit() or int(digits) > length:
                    return None
                length = int(digits)
            value = frame[at : (at := at + length)]
            fields[name] = value.hex().upper() if encoding == "b" else value.decode(encoding)
    except UnicodeDecodeError:
        return None
    return fields if at == len(frame) and _THIRD_BITMAP not in fields else None


def pack(fields: Fields) -> bytes:
    """For ASCII fields that have their right lengths."""
    bitmaps, layout = _layout_of(tuple(fields))
    parts = [
        f"{len(fields[name]):0{digits}}{fields[name]}" if digits else fields[name] for name, digits, _, _ in layout
    ]
    return fields["t"].encode() + bitmaps + "".join(parts).encode("ascii")
