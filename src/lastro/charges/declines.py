"""What a decline permits. Each adapter groups its provider's codes; the schemes' own codes are here."""

from collections.abc import Mapping
from enum import StrEnum

from lastro.charges.model import Provider, Reading, Verdict


class Group(StrEnum):
    NEVER = "never_retry"
    MEND = "payer_must_act"
    LATER = "try_later"
    TECHNICAL = "technical"
    DUPLICATE = "duplicate"


def grouped(codes: Mapping[Group, str]) -> dict[str, Group]:
    return {code: group for group, words in codes.items() for code in words.split()}


# Visa's category 1, and what ABECS Normativo 21 calls irreversible. One code means different things on two schemes.
_IRREVERSIBLE = {
    "visa": "03 04 06 07 12 13 14 15 19 41 43 46 54 57 58 64 74 76 81 82 92 93 94 6P N3 N7 N8 R0 R1 R2 R3",
    "mastercard": "01 03 04 12 13 14 15 30 41 43 54 58 62 88 92 94",
    "elo": "12 13 14 19 23 30 41 43 46 54 56 57 58 63 64 76 77 82 83 FM P5",
    "amex": "101 109 110 115 122 180 181 200",
}
_FINAL_ADVICE = {"mastercard": "03 21 40 41"}


def scheme_forbids_retry(scheme: str, *, code: str | None, advice: str | None) -> bool:
    return code in _IRREVERSIBLE.get(scheme, "").split() or advice in _FINAL_ADVICE.get(scheme, "").split()


def judge(reading: Reading, groups: Mapping[str, Group], provider: Provider) -> tuple[Verdict, Group]:
    """A code that no table knows is a definitive decline."""
    code = reading.reason or ""
    group = Group.NEVER if reading.never_retry else groups.get(code, Group.LATER)
    is_eligible = group == Group.TECHNICAL or (group != Group.NEVER and code in provider.reroute_codes.split())
    return Verdict.FAILED if is_eligible and code not in provider.stop_codes.split() else Verdict.DECLINED, group
