"""The requests that the benchmark sends: random accounts, random amounts and random UUID-sized keys."""

import os
from collections.abc import Iterable, Iterator
from itertools import islice
from random import choice, randint

BATCH_SIZE = 1000
Movement = tuple[bytes, bytes, int]


class Traffic:
    def __init__(self, api_key: str) -> None:
        self.accounts: list[bytes] = []
        self._headers = b"HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer %s\r\n" % api_key.encode()

    def new_accounts(self, count: int, kind: bytes) -> Iterator[bytes]:
        for number in range(count):
            yield self.post(b"/v1/accounts", b'{"name":"Account %d","kind":"%s"}' % (number, kind))

    def random_movements(self, destination: bytes | None = None) -> Iterator[Movement]:
        while True:
            source, payee = choice(self.accounts), destination or choice(self.accounts)
            if source != payee:
                yield source, payee, randint(1, 10_000)

    def transfers(self, movements: Iterable[Movement]) -> Iterator[bytes]:
        for movement in movements:
            body = b'{"source":"%s","destination":"%s","amount":%d}' % movement
            yield self.post(b"/v1/transfers", body, idempotency_header())

    def batches(self, movements: Iterator[Movement]) -> Iterator[bytes]:
        item = b'{"idempotency_key":"%s","source":"%s","destination":"%s","amount":%d}'
        while items := [item % (_key(), *movement) for movement in islice(movements, BATCH_SIZE)]:
            yield self.post(b"/v1/transfers/batch", b'{"items":[%s]}' % b",".join(items))

    def balance_reads(self) -> Iterator[bytes]:
        while True:
            yield b"GET /v1/accounts/%s/balance %s\r\n" % (choice(self.accounts), self._headers)

    def post(self, path: bytes, body: bytes, more_headers: bytes = b"") -> bytes:
        template = b"POST %s %s%sContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s"
        return template % (path, self._headers, more_headers, len(body), body)


def _key() -> bytes:
    return os.urandom(18).hex().encode()


def idempotency_header() -> bytes:
    return b"Idempotency-Key: %s\r\n" % _key()


def every_item_posted(body: bytes) -> bool:
    return body.count(b'"status":201') == body.count(b'"status"') and b"replayed" not in body
