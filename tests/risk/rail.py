"""A rail that does nothing but make the call, and a way to reach an hour of the day."""

from datetime import timedelta

from lastro.ledger.model import ACCOUNT
from lastro.risk.spending import Spend, assess
from lastro.storage.commands import Command, load_inner
from lastro.values.clock import SAO_PAULO

OWNER = "test_rail"


class Authorised(Command):
    authorise: object

    @classmethod
    async def load(cls, draft, commands):
        await load_inner(draft, [command.authorise for command in commands])

    def decide(self, draft):
        return self.authorise.decide_for(draft, owner=OWNER)


async def command_for(bank, customer, amount, rail="pix", counterparty="x", **fields):
    accounts = {"source": ACCOUNT.parse(customer["account_id"]), "destination": ACCOUNT.parse(await bank.cash())}
    return Authorised(
        await assess(bank.inside, Spend(rail=rail, amount=amount, counterparty=counterparty, **accounts, **fields))
    )


async def spend(bank, customer, amount, **fields):
    return await bank.shard.writer.run(await command_for(bank, customer, amount, **fields))


async def go_to(bank, hour, minute=0):
    """The next time that São Paulo's clocks show this."""
    now = (await bank.database.fetchval("select log_time()")).astimezone(SAO_PAULO)
    await bank.advance_clock(((now.replace(hour=hour, minute=minute, second=1) - now) % timedelta(1)).total_seconds())
