"""Amounts are integers in a currency's minor unit."""

from typing import Annotated

import iso4217
from msgspec import Meta

MAX_AMOUNT = 2**53 - 1
"""The largest integer that every JSON reader keeps exact. It bounds balances too."""

Amount = Annotated[int, Meta(ge=1, le=MAX_AMOUNT, description="In minor units, such as centavos.", examples=[2500])]

CURRENCIES = frozenset(currency.code for currency in iso4217.Currency)


def format_reais(centavos: int) -> str:
    reais, rest = divmod(abs(centavos), 100)
    return f"{'-' if centavos < 0 else ''}R$ {reais:_},{rest:02}".replace("_", ".")


def decimals_of(currency: str) -> int:
    return iso4217.Currency(currency).exponent or 0
