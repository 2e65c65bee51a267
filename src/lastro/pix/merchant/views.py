"""Received Pix and their returns, in the merchant API's words."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from lastro.access.keyring import Keyring, read_sealed
from lastro.pix.formats.amounts import to_decimal
from lastro.pix.formats.markup import timestamp
from lastro.pix.merchant.protocol import Json
from lastro.pix.model import Pix, PixStatus
from lastro.pix.store import PIXES
from lastro.storage.connections import Connection

_RETURN_STATUSES = {PixStatus.SETTLED: "DEVOLVIDO", PixStatus.REJECTED: "NAO_REALIZADO"}
_NATURES = {"MD06": "ORIGINAL", "BE08": "MED_OPERACIONAL", "FR01": "MED_FRAUDE"}


def _present(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value}


def devolucao(pix: Pix, sealed: Mapping[str, Any]) -> Json:
    return _present(
        id=pix.return_reference or pix.end_to_end_id,
        rtrId=pix.end_to_end_id,
        valor=to_decimal(pix.amount),
        natureza=_NATURES.get(pix.return_reason or ""),
        descricao=sealed.get("description"),
        horario=_present(
            solicitacao=timestamp(pix.created_at), liquidacao=pix.settled_at and timestamp(pix.settled_at)
        ),
        status=_RETURN_STATUSES.get(pix.status, "EM_PROCESSAMENTO"),
        motivo=pix.reason,
    )


async def received(connection: Connection, keyring: Keyring, pixes: Sequence[Pix]) -> list[Json]:
    returns = await PIXES.where(connection, "original = any($1) order by number", [pix.number for pix in pixes])
    sealed = await read_sealed(connection, [pix.details for pix in (*pixes, *returns)])
    returns_of = defaultdict[int | None, list[Json]](list)
    for one in returns:
        returns_of[one.original].append(devolucao(one, keyring.unseal(sealed.get(one.details))))
    return [
        _present(
            endToEndId=pix.end_to_end_id,
            txid=pix.txid,
            valor=to_decimal(pix.amount),
            componentesValor={"original": {"valor": to_decimal(pix.amount)}},
            chave=payment.get("key"),
            horario=timestamp(pix.settled_at or pix.created_at),
            infoPagador=payment.get("description"),
            devolucoes=returns_of[pix.number],
        )
        for pix in pixes
        for payment in [keyring.unseal(sealed.get(pix.details)).get("payment", {})]
    ]
