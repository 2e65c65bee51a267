from datetime import datetime, time, timedelta

from lastro.values.clock import SAO_PAULO, banking_day


async def move_to(bank, hour, minute=0, *, days_later=1):
    """Moves the clock to this São Paulo time, and returns the day."""
    now = await bank.shard.now()
    day = banking_day(now) + timedelta(days=days_later)
    await bank.advance_clock((datetime.combine(day, time(hour, minute), SAO_PAULO) - now).total_seconds())
    return day
