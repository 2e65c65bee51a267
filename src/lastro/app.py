"""The contexts that make up the bank, from the lowest up."""

from lastro.access import context as access
from lastro.cases import context as cases
from lastro.customers import context as customers
from lastro.flows import context as flows
from lastro.ledger import context as ledger
from lastro.sandbox import context as sandbox
from lastro.storage.books.model import Books
from lastro.webhooks import context as webhooks

CONTEXTS = tuple(module.CONTEXT for module in (access, cases, flows, ledger, webhooks, customers, sandbox))
BOOKS = sum((context.books for context in CONTEXTS), Books())
