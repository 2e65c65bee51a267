"""Amounts as the Banco Central writes them: reais, with a dot."""

import re

_DECIMAL = re.compile(r"(?=.*[0-9])([0-9]{0,18})(?:\.([0-9]{0,2}))?").fullmatch


def to_decimal(centavos: int) -> str:
    return f"{'-' if centavos < 0 else ''}{abs(centavos) // 100}.{abs(centavos) % 100:02}"


def to_centavos(decimal: str) -> int:
    match = _DECIMAL(decimal)
    if match is None:
        raise ValueError("must be in reais, with a dot and at most two decimals")
    return int(match[1] or 0) * 100 + int((match[2] or "").ljust(2, "0"))
