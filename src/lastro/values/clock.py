"""Instants are UTC. The bank's days are São Paulo's."""

from datetime import UTC, date, datetime, time
from typing import Annotated
from zoneinfo import ZoneInfo

from msgspec import Meta

SAO_PAULO = ZoneInfo("America/Sao_Paulo")

Instant = Annotated[datetime, Meta(tz=True, description="RFC 3339, with any offset.")]


def banking_day(instant: datetime) -> date:
    return instant.astimezone(SAO_PAULO).date()


def start_of_day(day: date) -> datetime:
    return datetime.combine(day, time(), SAO_PAULO).astimezone(UTC)
