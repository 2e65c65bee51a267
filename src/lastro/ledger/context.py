from lastro.ledger import views
from lastro.ledger.model import AccountStatus, BlockStatus, HoldStatus
from lastro.ledger.routes import accounts, batches, blocks, holds, log, transactions
from lastro.ledger.service.holds import sweep_expired_holds
from lastro.ledger.store.books import BOOKS
from lastro.ledger.store.tables import ACCOUNTS, BLOCKS, HOLDS
from lastro.web.context import Context, Job, publish_rows

CONTEXT = Context(
    routes=[*accounts.routes, *transactions.routes, *batches.routes, *holds.routes, *blocks.routes, *log.routes],
    events={
        **publish_rows("account", [*AccountStatus, "updated"], ACCOUNTS, views.account),
        **publish_rows("hold", [*HoldStatus, "updated"], HOLDS, views.hold),
        **publish_rows("block", list(BlockStatus), BLOCKS, views.block),
    },
    books=BOOKS,
    jobs=[Job(sweep_expired_holds, rest_seconds=1)],
)
