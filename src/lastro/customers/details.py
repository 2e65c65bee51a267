"""A customer's personal details: their shapes, their normal forms, and the names that they are sealed under."""

import re
import unicodedata
from collections.abc import Mapping
from datetime import UTC, date, datetime
from typing import Annotated, Any

import phonenumbers
from msgspec import Meta

from lastro.values.errors import InvalidRequest
from lastro.values.money import MAX_AMOUNT
from lastro.values.tax_ids import normalise_tax_id
from lastro.web.inputs import Body, Description, Name, check_json

TaxId = Annotated[str, Meta(max_length=64, description="A CPF or a CNPJ, as typed.", examples=["123.456.789-09"])]
Email = Annotated[str, Meta(max_length=254, examples=["ana@example.com"])]
Phone = Annotated[
    str, Meta(max_length=64, description="Brazilian unless it starts with +.", examples=["(11) 91234-5678"])
]
Address = Description | Annotated[dict[str, Description | int | None], Meta(max_length=20)]
Income = Annotated[int, Meta(ge=0, le=MAX_AMOUNT, description="In centavos.")]
Documents = Annotated[
    list[Description | dict[str, Any]],
    Meta(
        max_length=20, description="Passed as they are to the identity provider: numbers, upload references and so on."
    ),
]

CONTACT_FIELDS = frozenset({"email", "phone"})
"""No law keeps these once the relationship has ended."""
STATUS_REASON = "status_reason"
SCREENED_FIELDS = frozenset({"name", "birth_date", "documents", "representatives", "beneficial_owners"})

_EMAIL = re.compile(r"[^@\s\x00]+@[^@\s.\x00]+(\.[^@\s.\x00]+)+").fullmatch


class Party(Body):
    """Someone who acts for a customer, or owns it."""

    name: Name
    tax_id: TaxId | None = None
    birth_date: date | None = None
    role: Name | None = None
    ownership_percentage: Annotated[float, Meta(ge=0, le=100)] | None = None
    documents: Documents | None = None


Parties = Annotated[list[Party], Meta(max_length=100)]


def _name(typed: str) -> str:
    name = unicodedata.normalize("NFC", " ".join(typed.split()))
    if not any(character.isalnum() for character in name) or "\0" in name:
        raise ValueError("must be a name")
    return name


def _birth_date(day: date) -> date:
    if not date(1800, 1, 1) <= day <= datetime.now(UTC).date():
        raise ValueError("must be in the past")
    return day


def _email(typed: str) -> str:
    if not _EMAIL(typed.strip()):
        raise ValueError("must be an e-mail address")
    return typed.strip().lower()


def _phone(typed: str) -> str:
    try:
        phone = phonenumbers.parse(typed, "BR")
    except phonenumbers.NumberParseException:
        phone = None
    if phone is None or phonenumbers.is_possible_number_with_reason(phone) != phonenumbers.ValidationResult.IS_POSSIBLE:
        raise ValueError("must be a phone number")
    if phone.country_code == 55 and len(str(phone.national_number)) < 10:
        raise ValueError("must include the area code")
    return phonenumbers.format_number(phone, phonenumbers.PhoneNumberFormat.E164)


_NORMAL_FORMS: dict[str, Any] = {
    "name": _name,
    "tax_id": normalise_tax_id,
    "birth_date": _birth_date,
    "email": _email,
    "phone": _phone,
}


def normalise(body: Body, path: str = "") -> None:
    """Puts a request's details in their normal forms, so that however they were typed they are stored the same."""
    for field in body.__struct_fields__:
        value = getattr(body, field)
        if field in _NORMAL_FORMS and isinstance(value, str | date):
            # A form sends its empty optional fields as blank text.
            is_left_blank = field in CONTACT_FIELDS and not str(value).strip()
            try:
                setattr(body, field, None if is_left_blank else _NORMAL_FORMS[field](value))
            except ValueError as error:
                raise InvalidRequest(f"`{path}{field}` {error}.", field=path + field) from None
        elif field == "documents" and isinstance(value, list):
            check_json(path + field, value)
        elif isinstance(value, list):
            for index, party in enumerate(value):
                normalise(party, f"{field}[{index}].")


def versioned(details: Mapping[str, object], version: int) -> dict[str, object]:
    """A change seals its fields under a new version. The earlier ones are records that must be kept."""
    return {f"{field}/{version:015}": value for field, value in details.items()}


def field_of(sealed_name: str) -> str:
    return sealed_name.partition("/")[0]


def latest(sealed: Mapping[str, Any]) -> dict[str, Any]:
    return {field_of(name): sealed[name] for name in sorted(sealed)}


def parties_of(details: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Everyone to check: the customer, its representatives and its beneficial owners."""
    groups = {
        "customer": [details],
        "representative": details.get("representatives") or [],
        "beneficial_owner": details.get("beneficial_owners") or [],
    }
    return [
        {"role": role, **{field: party.get(field) for field in ("name", "tax_id", "birth_date", "documents")}}
        for role, parties in groups.items()
        for party in parties
    ]
