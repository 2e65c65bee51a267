"""The contexts that make up the bank, from the lowest up."""

from lastro.access import context as access
from lastro.ledger import context as ledger
from lastro.storage.books.model import Books

CONTEXTS = (access.CONTEXT, ledger.CONTEXT)
BOOKS = sum((context.books for context in CONTEXTS), Books())
