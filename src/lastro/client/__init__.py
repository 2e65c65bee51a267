"""The Python client. It imports nothing of the server."""

from lastro.client.api import Client
from lastro.client.errors import (
    ApiError,
    InvalidWebhook,
    KeyReused,
    LastroError,
    NotFound,
    OutcomeUnknown,
    Refused,
    Unavailable,
)
from lastro.client.resources import Fee, Location, NewTransfer, PixAccount
from lastro.client.transport import Retries, new_key
from lastro.client.webhooks import verify_webhook

__all__ = [
    "ApiError",
    "Client",
    "Fee",
    "InvalidWebhook",
    "KeyReused",
    "LastroError",
    "Location",
    "NewTransfer",
    "NotFound",
    "OutcomeUnknown",
    "PixAccount",
    "Refused",
    "Retries",
    "Unavailable",
    "new_key",
    "verify_webhook",
]
