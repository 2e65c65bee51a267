from lastro.ledger.model import Account, Block, Entry, Hold, Reserves, ReversedTotal, Transaction
from lastro.storage.tables import Table

TRANSACTIONS = Table("transactions", Transaction, key="position", chained=True)
ENTRIES = Table("entries", Entry, key="position", chained=True)
ACCOUNTS = Table("accounts", Account, key="number")
HOLDS = Table("holds", Hold, key="number")
BLOCKS = Table("blocks", Block, key="number")
RESERVES = Table("reserves", Reserves, key="account")
REVERSED_TOTALS = Table("reversed_totals", ReversedTotal, key="transaction")
