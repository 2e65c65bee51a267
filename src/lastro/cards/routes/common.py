"""Scopes, and the fields that the requests of cards share."""

import re
from typing import Annotated

from msgspec import Meta

from lastro.cards.messages import MOST_CARD_AMOUNT, Secrets
from lastro.values.errors import InvalidRequest

READ = "cards:read"
WRITE = "cards:write"
REVEAL = "cards:reveal"
NETWORK = "cards:network"
CLEARING = "cards:clearing"
DISPUTES = "cards:disputes"
PROGRAM = "cards:program"


def exactly(pattern: str) -> str:
    return rf"^{pattern}$(?!\n)"


CardAmount = Annotated[int, Meta(ge=0, le=MOST_CARD_AMOUNT, description="In centavos.", examples=[2500])]
Category = Annotated[str, Meta(pattern=exactly("[0-9]{4}"), description="A merchant category code.", examples=["5411"])]
Country = Annotated[str, Meta(pattern=exactly("[A-Z]{2,3}"), description="ISO 3166.", examples=["BRA"])]
Pan = Annotated[str, Meta(max_length=40, description="The card number, for a sender that does not have the token.")]
NetworkReference = Annotated[str, Meta(pattern=exactly("[A-Za-z0-9_.:-]{1,64}"), examples=["MCC0001"])]
MerchantName = Annotated[str, Meta(max_length=100)]

_PAN = re.compile(r"[0-9]{12,19}").fullmatch
_SPACING = re.compile(r"[\s.-]")


def secrets_of(pan: str | None, token: str | None, cvv: str | None = None, *, within: str = "") -> Secrets:
    if pan is not None and not _PAN(pan := _SPACING.sub("", pan)):
        raise InvalidRequest(f"`{within}pan` must have 12 to 19 digits.", field=f"{within}pan")
    if (pan is None) == (token is None):
        raise InvalidRequest(f"Give either `{within}token` or `{within}pan`.", field=f"{within}token")
    return Secrets(pan, token, cvv)


def require_no_pan(secrets: Secrets, references: dict[str, str | None], *, within: str = "") -> None:
    """References are stored as they come."""
    for field, value in references.items():
        if secrets.pan and value and secrets.pan in value:
            raise InvalidRequest(f"`{within}{field}` must not hold the card number.", field=within + field)
