"""The payer's status page. It has no form and no link, so there is nothing to click twice."""

import hmac
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING

from lastro.charges.model import CHARGE, ChargeStatus
from lastro.charges.routes.charges import view_of
from lastro.charges.store import read_charges
from lastro.values.errors import NotFound
from lastro.values.money import decimals_of
from lastro.web.calls import Call
from lastro.web.raw import RawRequest, RawResponse
from lastro.web.routing import PUBLIC, Routes

if TYPE_CHECKING:
    from jinja2 import Template

routes = Routes("Charges")

_WORDS = {
    ChargeStatus.CONFIRMING: (
        "Estamos confirmando seu pagamento",
        "Não pague de novo. Esta página se atualiza sozinha, e você já pode fechá-la.",
    ),
    ChargeStatus.REQUIRES_ACTION: ("Falta você concluir o pagamento", "Conclua a confirmação pedida pelo seu banco."),
    ChargeStatus.SUCCEEDED: ("Pagamento confirmado", "Obrigado. Você já pode fechar esta página."),
    ChargeStatus.FAILED: (
        "O pagamento não foi concluído",
        "Nada foi cobrado. Volte à loja para tentar de novo ou escolher outra forma de pagamento.",
    ),
}
_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Robots-Tag": "noindex",
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:",
}


@cache
def _template() -> "Template":
    from jinja2 import Environment

    return Environment(autoescape=True).from_string(files(__package__).joinpath("payer.html").read_text("utf-8"))


def _money(amount: int, currency: str) -> str:

    places = decimals_of(currency)
    whole, rest = divmod(amount, 10**places)
    return f"{'R$' if currency == 'BRL' else currency} {whole:_}{f',{rest:0{places}}' if places else ''}".replace(
        "_", "."
    )


def _qr_image(br_code: str) -> str:
    import segno

    return segno.make(br_code, micro=False).svg_data_uri(scale=4, light="#fff")


@routes.get("/pagamentos/{id}/{token}", scope=PUBLIC, raw=True)
async def show_payer_page(call: Call, id: str, token: str, request: RawRequest) -> RawResponse:
    """A charge's `status_page`, in Portuguese. It never says why a card was declined."""
    found = await call.find(read_charges, CHARGE.parse(id))
    if not hmac.compare_digest(found.row.page.encode(), token.encode(errors="replace")):
        raise NotFound
    charge = await view_of(call, found)
    br_code = (charge.next_action or {}).get("br_code")
    title, message = _WORDS[charge.status]
    html = _template().render(
        title=title,
        message="Pague com o Pix abaixo, uma única vez." if br_code else message,
        amount=_money(charge.amount, charge.currency),
        refunded=charge.refunded and _money(charge.refunded, charge.currency),
        description=charge.description,
        br_code=br_code,
        qr_image=br_code and _qr_image(br_code),
        refresh_seconds={ChargeStatus.CONFIRMING: 3, ChargeStatus.REQUIRES_ACTION: 15}.get(charge.status),
    )
    return RawResponse(200, "text/html; charset=utf-8", html.encode(), _HEADERS)
