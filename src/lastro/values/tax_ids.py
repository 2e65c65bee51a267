"""CPF and CNPJ, the alphanumeric CNPJ included. They are text: never padded, trimmed of zeros or made numbers."""

import re
from itertools import cycle

_PUNCTUATION = re.compile(r"[\s./\-\u2010-\u2015\u200b-\u200f\u202a-\u202e\ufeff]")
_CPF = re.compile(r"[0-9]{11}").fullmatch
_CNPJ = re.compile(r"[0-9A-Za-z]{12}[0-9]{2}").fullmatch


def check_digit(characters: str, *, highest_weight: int) -> str:
    """Modulo 11, with weights that rise from 2 at the right. A character is worth its ASCII code less 48."""
    weights = cycle(range(2, highest_weight + 1))
    remainder = sum((ord(character) - 48) * next(weights) for character in reversed(characters)) % 11
    return str(0 if remainder < 2 else 11 - remainder)


def with_check_digits(base: str) -> str:
    """Completes the 9 characters of a CPF, or the 12 of a CNPJ."""
    highest_weight = 11 if len(base) == 9 else 9
    base += check_digit(base, highest_weight=highest_weight)
    return base + check_digit(base, highest_weight=highest_weight)


def normalise_tax_id(typed: str) -> str:
    """Raises ValueError with a cause that does not quote the input."""
    bare = _PUNCTUATION.sub("", typed)
    if not _CPF(bare) and not _CNPJ(bare):
        raise ValueError("must be a CPF (11 digits) or a CNPJ (14 characters), with its leading zeros")
    bare = bare.upper()
    if len(set(bare)) == 1 or with_check_digits(bare[:-2]) != bare:
        raise ValueError(f"is not a valid {'CNPJ' if is_company(bare) else 'CPF'}: its check digits do not match")
    return bare


def is_company(tax_id: str) -> bool:
    return len(tax_id) == 14
