"""Checks a webhook delivery, as Standard Webhooks says."""

import base64
import hmac
import re
import time
from collections.abc import Mapping

import msgspec

from lastro.client.errors import InvalidWebhook
from lastro.client.resources import Event


def verify_webhook(body: bytes, headers: Mapping[str, str], secret: str, *, tolerance_seconds: float = 300) -> Event:
    """The event, if this is a recent delivery signed with the secret. `body` is the bytes as they arrived."""
    key = base64.b64decode(secret.strip().removeprefix("whsec_"), validate=True)
    if not key:
        raise ValueError("The webhook's secret is empty.")
    lowered = {name.lower(): value for name, value in headers.items()}
    message_id, sent_at, signatures = (lowered.get(f"webhook-{name}", "") for name in ("id", "timestamp", "signature"))
    if not (message_id and signatures and (message_id + signatures).isascii() and re.fullmatch("[0-9]{1,12}", sent_at)):
        raise InvalidWebhook("It needs the headers webhook-id, webhook-timestamp and webhook-signature.")
    if abs(time.time() - int(sent_at)) > tolerance_seconds:
        raise InvalidWebhook(f"Its timestamp is more than {tolerance_seconds:g} seconds from now.")
    digest = hmac.digest(key, f"{message_id}.{sent_at}.".encode() + body, "sha256")
    expected = f"v1,{base64.b64encode(digest).decode()}"
    if not any(hmac.compare_digest(expected, signature) for signature in signatures.split()):
        raise InvalidWebhook("No signature matches. Check the secret, and pass the body before any parsing.")
    return msgspec.json.decode(body, type=Event)
