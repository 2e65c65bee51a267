"""Scopes, and the parts that the ledger's requests share."""

from datetime import date
from typing import Annotated

from msgspec import Meta

from lastro.ledger.model import ACCOUNT, Fee
from lastro.storage.texts import NO_TEXT, Text
from lastro.values.money import Amount
from lastro.web.inputs import Body, Description, Id, Metadata, Reference, check_json, check_text

READ = "ledger:read"
WRITE = "ledger:write"
RAIL = "transfers"


class LabelledBody(Body, kw_only=True):
    reference: Reference | None = None
    metadata: Metadata | None = None

    def checked_text(self, *, name: str | None = None, description: str | None = None) -> Text:
        check_text("reference", self.reference)
        if self.metadata:
            check_json("metadata", self.metadata)
        return Text(name, description, self.reference, self.metadata or None)


class DescribedBody(LabelledBody, kw_only=True):
    description: Description | None = None

    @property
    def text(self) -> Text:
        if self.description is None and self.reference is None and self.metadata is None:
            return NO_TEXT
        check_text("description", self.description)
        return self.checked_text(description=self.description)


class PostingBody(DescribedBody, kw_only=True):
    value_date: Annotated[date, Meta(description="By default, the day in São Paulo.")] | None = None


class NewFee(Body):
    """Held, posted and released together with the principal."""

    amount: Amount
    destination: Id

    @property
    def fee(self) -> Fee:
        return Fee(self.amount, ACCOUNT.parse(self.destination))
