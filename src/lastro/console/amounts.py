"""Amounts as people type them."""

import re

from lastro.values.errors import InvalidRequest
from lastro.values.money import decimals_of

_SPELLINGS = [
    re.compile(rf"(\d{{1,20}}|[1-9]\d{{0,2}}(?:\{group}\d{{3}}){{1,6}})(?:\{point}(\d+))?", re.ASCII)
    for group, point in (".,", ",.")
]


def parse_amount(text: str, currency: str = "BRL") -> int:
    """Takes 1.234,56 and 1,234.56 in either language. Refuses 1.234, which Brazilians and others read differently."""
    bare, decimals = "".join(text.upper().removeprefix("R$").split()), decimals_of(currency)
    readings = {
        (re.sub(r"\D", "", match[1]), match[2] or "") for spelling in _SPELLINGS if (match := spelling.fullmatch(bare))
    }
    if len(readings) > 1:
        raise InvalidRequest("This amount could be read in two ways. Write it like 1234,00 or 1.234,00.")
    for whole, fraction in readings:
        if len(fraction) <= decimals:
            return int(whole + fraction.ljust(decimals, "0"))
    raise InvalidRequest("Write the amount like 1234,56 or 1.234,56.")
