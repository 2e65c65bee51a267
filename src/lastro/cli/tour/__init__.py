"""`lastro demo`: a narrated run against a sandbox. It checks each answer that it narrates."""

import uvloop

from lastro.cli.options import ClientOptions
from lastro.cli.remote import reach_server
from lastro.cli.tour import cards, charges, console, customers, ledger, pix, risk
from lastro.cli.tour.guide import Guide
from lastro.values.errors import SetupError


def run(options: ClientOptions) -> int:
    uvloop.run(_tour(options))
    return 0


async def _tour(options: ClientOptions) -> None:
    async with reach_server(options) as server:
        if not server.is_sandbox:
            raise SetupError("The demo posts made-up money, so it needs a sandbox's API key (lastro_sandbox_...).")
        for chapter in (ledger, customers, risk, pix, charges, cards, console):
            await chapter.narrate(Guide(server))
