"""The deadlines of Circular BCB 3.978, and the national bank holidays that move them."""

from datetime import date, timedelta

SELECTION_TIME = timedelta(days=45)
"""From the operation (art. 39)."""
ANALYSIS_TIME = timedelta(days=45)
"""From the selection (art. 43)."""

_FIXED_HOLIDAYS = {(1, 1), (4, 21), (5, 1), (9, 7), (10, 12), (11, 2), (11, 15), (11, 20), (12, 25)}
_DAYS_FROM_EASTER = {"Carnival Monday": -48, "Carnival Tuesday": -47, "Good Friday": -2, "Corpus Christi": 60}


def easter(year: int) -> date:
    """The Gregorian computus."""
    century = year // 100
    moon = (19 * (year % 19) + 15 + century - century // 4 - (8 * century + 13) // 25) % 30
    if moon == 29 or (moon == 28 and year % 19 > 10):
        moon -= 1
    full_moon = date(year, 3, 21) + timedelta(days=moon)
    return full_moon + timedelta(days=7 - full_moon.isoweekday() % 7)


def is_business_day(day: date) -> bool:
    is_holiday = (day.month, day.day) in _FIXED_HOLIDAYS or (day - easter(day.year)).days in _DAYS_FROM_EASTER.values()
    return day.weekday() < 5 and not is_holiday


def next_business_day(day: date) -> date:
    """When a report is due, once it has been decided (art. 48)."""
    day += timedelta(days=1)
    return day if is_business_day(day) else next_business_day(day)
