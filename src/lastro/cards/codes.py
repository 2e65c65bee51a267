"""Why a message was answered as it was, and each scheme's response code for that."""

from enum import StrEnum


class Scheme(StrEnum):
    VISA = "visa"
    MASTERCARD = "mastercard"
    ELO = "elo"


class CardReason(StrEnum):
    APPROVED = "approved"
    PARTLY_APPROVED = "partly_approved"
    VERIFIED = "verified"
    INSUFFICIENT_FUNDS = "insufficient_funds"
    UNKNOWN_CARD = "unknown_card"
    CARD_EXPIRED = "card_expired"
    WRONG_EXPIRY = "wrong_expiry"
    CARD_LOST = "card_lost"
    CARD_STOLEN = "card_stolen"
    CARD_CANCELLED = "card_cancelled"
    CARD_INACTIVE = "card_inactive"
    CARD_FROZEN = "card_frozen"
    WRONG_PIN = "wrong_pin"
    PIN_BLOCKED = "pin_blocked"
    WRONG_CVV = "wrong_cvv"
    WRONG_CRYPTOGRAM = "wrong_cryptogram"
    UNVERIFIED = "unverified"
    SUSPECTED_FRAUD = "suspected_fraud"
    ACCOUNT_RESTRICTED = "account_restricted"
    ACCOUNT_CLOSED = "account_closed"
    CATEGORY_BLOCKED = "category_blocked"
    ONLINE_BLOCKED = "online_blocked"
    ABROAD_BLOCKED = "abroad_blocked"
    NOT_SUPPORTED = "not_supported"
    LIMIT_EXCEEDED = "limit_exceeded"
    INVALID_AMOUNT = "invalid_amount"
    ALREADY_REVERSED = "already_reversed"
    NETWORK_DECLINED = "network_declined"
    ORIGINAL_NOT_FOUND = "original_not_found"
    FORMAT_ERROR = "format_error"
    DUPLICATE_TRACE = "duplicate_trace"
    UNAVAILABLE = "unavailable"
    SYSTEM_FAULT = "system_fault"


APPROVALS = frozenset({CardReason.APPROVED, CardReason.PARTLY_APPROVED, CardReason.VERIFIED})

# Visa, Mastercard, Elo.
_CODES = {
    CardReason.APPROVED: ("00", "00", "00"),
    CardReason.PARTLY_APPROVED: ("10", "10", "10"),
    CardReason.VERIFIED: ("85", "85", "85"),
    CardReason.INSUFFICIENT_FUNDS: ("51", "51", "51"),
    CardReason.UNKNOWN_CARD: ("14", "14", "14"),
    CardReason.CARD_EXPIRED: ("54", "54", "54"),
    CardReason.WRONG_EXPIRY: ("54", "54", "54"),
    CardReason.CARD_LOST: ("41", "41", "41"),
    CardReason.CARD_STOLEN: ("43", "43", "43"),
    CardReason.CARD_CANCELLED: ("46", "62", "46"),
    CardReason.CARD_INACTIVE: ("78", "57", "78"),
    CardReason.CARD_FROZEN: ("78", "57", "78"),
    CardReason.WRONG_PIN: ("55", "55", "55"),
    CardReason.PIN_BLOCKED: ("75", "75", "38"),
    CardReason.WRONG_CVV: ("N7", "63", "63"),
    CardReason.WRONG_CRYPTOGRAM: ("05", "05", "05"),
    CardReason.UNVERIFIED: ("05", "05", "05"),
    CardReason.SUSPECTED_FRAUD: ("59", "63", "59"),
    CardReason.ACCOUNT_RESTRICTED: ("62", "57", "62"),
    CardReason.ACCOUNT_CLOSED: ("46", "62", "46"),
    CardReason.CATEGORY_BLOCKED: ("57", "57", "57"),
    CardReason.ONLINE_BLOCKED: ("57", "57", "57"),
    CardReason.ABROAD_BLOCKED: ("57", "57", "57"),
    CardReason.NOT_SUPPORTED: ("57", "57", "57"),
    CardReason.LIMIT_EXCEEDED: ("61", "61", "61"),
    CardReason.INVALID_AMOUNT: ("13", "13", "13"),
    CardReason.ALREADY_REVERSED: ("05", "05", "05"),
    CardReason.NETWORK_DECLINED: ("05", "05", "05"),
    CardReason.ORIGINAL_NOT_FOUND: ("25", "25", "25"),
    CardReason.FORMAT_ERROR: ("12", "30", "30"),
    CardReason.DUPLICATE_TRACE: ("94", "94", "05"),
    CardReason.UNAVAILABLE: ("91", "91", "91"),
    CardReason.SYSTEM_FAULT: ("96", "96", "96"),
}
_BY_SCHEME = {scheme: {reason: row[column] for reason, row in _CODES.items()} for column, scheme in enumerate(Scheme)}


def response_code(scheme: Scheme, reason: CardReason, *, is_cash: bool = False) -> str:
    return "75" if is_cash and reason == CardReason.PIN_BLOCKED else _BY_SCHEME[scheme][reason]
