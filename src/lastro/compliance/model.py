"""Alerts. Every one is a suspicion, so none is published, exported or audited under the customer's id."""

from datetime import date, datetime
from enum import StrEnum

import msgspec

from lastro.compliance.patterns import Pattern
from lastro.values.errors import Refusal
from lastro.values.ids import IdKind

ALERT = IdKind("aml")
SETTING = IdKind("amls")


class NoReportDue(Refusal, code="no_report_due"):
    """Only an alert whose case was resolved with `report` can be filed, and only once."""


class CustomerErased(Refusal, code="customer_erased"):
    """The customer's records have been erased."""


class AlertStatus(StrEnum):
    IN_ANALYSIS = "in_analysis"
    DISMISSED = "dismissed"
    TO_REPORT = "to_report"
    REPORTED = "reported"


class Alert(msgspec.Struct, frozen=True):
    number: int
    created_at: datetime
    first_operation_at: datetime | None
    customer: int
    account: int
    its_case: int
    through: int
    due_on: date | None
    pattern: Pattern
    status: AlertStatus = AlertStatus.IN_ANALYSIS
    version: int = 1
    decided_at: datetime | None = None
    filed_at: datetime | None = None


class Setting(msgspec.Struct, frozen=True):
    number: int
    created_at: datetime
    thresholds: str
