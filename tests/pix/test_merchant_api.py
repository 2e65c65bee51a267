import base64
import json
from urllib.parse import quote

import jsonschema_rs
import pytest
import yaml
from joserfc import jws
from joserfc.jwk import KeySet

from tests.support.reference import reference

TXID = "pedido0000000000000000000042"
PERIOD = {"inicio": "2020-01-01T00:00:00-03:00", "fim": "2999-01-01T00:00:00Z"}


class Shop:
    """Records every answer, with the path that the specification gives it."""

    def __init__(self, bank, token, answers):
        self.bank, self.token, self.answers = bank, token, answers

    async def call(self, method, path, body=None, *, query=None, **fields):
        url = "/api-pix/v2" + path.format(**{name: quote(value) for name, value in fields.items()})
        answer = await self.bank.send_as(self.token, method, url, json=body, params=query)
        self.answers.append((path, method.lower(), answer))
        return answer


async def open_shop(pix, customer, answers, **form):
    client = (await pix.bank.post("/v1/pix/merchants", {"account_id": customer["account_id"]})).ok()

    async def token(secret):
        basic = "Basic " + base64.b64encode(f"{client['client_id']}:{secret}".encode()).decode()
        data = {"grant_type": "client_credentials"} | form
        return await pix.bank.send("POST", "/api-pix/v2/oauth/token", data=data, headers={"Authorization": basic})

    assert (await token("wrong")).body == {"error": "invalid_client"}
    return client, Shop(pix.bank, (await token(client["client_secret"])).ok()["access_token"], answers)


def error_of(answer):
    return answer.status, answer["type"].rpartition("/")[2]


async def a_shops_day(pix, receivers):
    bank, answers, hook = pix.bank, [], await receivers()
    owner, ana = await pix.customer("Loja São João", tax_id="11222333000181"), await pix.customer(funds=100_00)
    key, (client, shop) = await pix.key(owner, "phone", "+5561912345678"), await open_shop(pix, owner, answers)
    _, stranger = await open_shop(pix, ana, answers, scope="cob.read pix.read lotecobv.write")
    (await shop.call("PUT", "/webhook/{chave}", {"webhookUrl": hook.url}, chave=key)).ok()
    assert (await shop.call("GET", "/webhook/{chave}", chave=key))["webhookUrl"] == hook.url
    assert len((await shop.call("GET", "/webhook"))["webhooks"]) == 1

    debtor = {"cnpj": "12ABC34501DE35", "nome": "Cliente"}
    terms = {"calendario": {"expiracao": 3600}, "valor": {"original": "30.00"}, "chave": key, "devedor": debtor}
    created = [(await shop.call("PUT", "/cob/{txid}", terms, txid=TXID)).ok() for _ in range(2)]
    assert created[0] == created[1]
    assert (await shop.call("PATCH", "/cob/{txid}", {"valor": {"original": "37.00"}}, txid=TXID))["revisao"] == 1
    assert (await shop.call("GET", "/cob/{txid}", txid=TXID, query={"revisao": 0}))["valor"] == {"original": "30.00"}
    for wrong in {"valor": {"original": "1,00"}}, {"valor": {"original": "0.00"}}, {"chave": "x@example.com"}:
        assert error_of(await shop.call("POST", "/cob", terms | wrong)) == (400, "CobOperacaoInvalida")
    assert error_of(await stranger.call("GET", "/cob/{txid}", txid=TXID)) == (404, "CobNaoEncontrado")
    assert error_of(await stranger.call("POST", "/cob", terms)) == (403, "AcessoNegado")

    signed, keys = await bank.get("/" + created[0]["location"].partition("/")[2]), await bank.get("/qr/v2/jwks")
    registry = jws.JWSRegistry(algorithms=["PS256"])
    payload = json.loads(
        jws.deserialize_compact(signed.body, KeySet.import_key_set(keys.body), registry=registry).payload
    )
    assert (payload["valor"], signed.headers["Content-Type"]) == ({"original": "37.00"}, "application/jose")
    code = created[0]["pixCopiaECola"]
    assert (await pix.receive(br_code=code, amount=1))["reason"] == "INDT"
    e2eid = (await pix.receive(br_code=code, payer={"tax_id": "12345678909"}))["end_to_end_id"]
    assert (await pix.receive(br_code=code))["reason"] == "DUPL"
    paid = (await shop.call("GET", "/cob/{txid}", txid=TXID)).ok()
    assert (paid["status"], (await hook.wait_for(1))[0].json) == ("CONCLUIDA", {"pix": paid["pix"]})
    assert error_of(await shop.call("PATCH", "/cob/{txid}", {"solicitacaoPagador": "x"}, txid=TXID))[0] == 400
    assert error_of(await stranger.call("GET", "/pix/{e2eid}", e2eid=e2eid)) == (404, "PixNaoEncontrado")

    refund = "/pix/{e2eid}/devolucao/{id}"
    twice = [(await shop.call("PUT", refund, {"valor": "7.00"}, e2eid=e2eid, id="d1")).ok() for _ in range(2)]
    assert twice[0]["rtrId"] == twice[1]["rtrId"]
    for name, value in ("d1", "8.00"), ("d2", "30.01"):
        assert error_of(await shop.call("PUT", refund, {"valor": value}, e2eid=e2eid, id=name)) == (
            400,
            "PixDevolucaoInvalida",
        )
    await hook.wait_for(2)
    await pix.fault("reject:AC07")
    (await shop.call("PUT", refund, {"valor": "1.00", "descricao": "Troca"}, e2eid=e2eid, id="d3")).ok()
    returns = (await hook.wait_for(3))[2].json["pix"][0]["devolucoes"]
    assert [one["status"] for one in returns] == ["DEVOLVIDO", "NAO_REALIZADO"]
    assert (await shop.call("GET", refund, e2eid=e2eid, id="d3"))["motivo"] == "AC07"
    await pix.mend()

    by_our_customer, removed = [(await shop.call("POST", "/cob", terms)).ok() for _ in range(2)]
    (await shop.call("PATCH", "/cob/{txid}", {"status": "REMOVIDA_PELO_USUARIO_RECEBEDOR"}, txid=removed["txid"])).ok()
    assert (await pix.send(ana, br_code=by_our_customer["pixCopiaECola"]))["status"] == "settled"
    for cob in by_our_customer, removed:
        assert (await pix.send(ana, br_code=cob["pixCopiaECola"])).problem == (422, "br_code_not_payable")
    assert (await hook.wait_for(4))[3].json["pix"][0]["txid"] == by_our_customer["txid"]
    assert await pix.balance(owner) == (60_00, 0)

    query = PERIOD | {"status": "CONCLUIDA", "cnpj": debtor["cnpj"], "paginacao.itensPorPagina": 1}
    assert (await shop.call("GET", "/cob", query=query))["parametros"]["paginacao"]["quantidadeDePaginas"] == 2
    for filters, count in ({}, 2), ({"devolucaoPresente": "true"}, 1), ({"txIdPresente": "false"}, 0):
        assert len((await shop.call("GET", "/pix", query=PERIOD | filters))["pix"]) == count
    assert (
        len((await bank.send_as(shop.token, "GET", "/api-pix/v2/pix", params=PERIOD | {"cpf": "12345678909"}))["pix"])
        == 1
    )
    assert (await shop.call("GET", "/pix/{e2eid}", e2eid=e2eid))["valor"] == "37.00"
    assert (await shop.call("DELETE", "/webhook/{chave}", chave=key)).status == 204
    assert error_of(await shop.call("GET", "/webhook/{chave}", chave=key)) == (404, "WebhookNaoEncontrado")
    (await bank.delete(f"/v1/pix/merchants/{client['id']}")).ok()
    assert (await bank.send_as(shop.token, "GET", "/api-pix/v2/webhook")).status == 401
    return answers, payload, [one.json for one in hook.received]


async def test_a_shop_charges_is_paid_and_refunds_in_the_official_documents_terms(pix, receivers):
    answers, payload, notices = await a_shops_day(pix, receivers)
    document = yaml.load(reference("pix-data/pix-api/openapi.yaml").read_text(encoding="utf-8"), yaml.CSafeLoader)
    schemas = json.loads(json.dumps(document["components"]["schemas"], default=str))

    def validate(value, schema):
        jsonschema_rs.Draft4Validator(schema | {"components": {"schemas": schemas}}, validate_formats=False).validate(
            value
        )

    for path, method, answer in answers:
        response = document["paths"][path][method]["responses"][str(answer.status)]
        response = (
            document["components"]["responses"][response["$ref"].rpartition("/")[2]] if "$ref" in response else response
        )
        if "content" in response:
            validate(answer.body, response["content"][answer.headers["Content-Type"]]["schema"])
    validate(payload, {"$ref": "#/components/schemas/CobPayload"})
    for notice in notices:
        validate(
            notice, document["components"]["requestBodies"]["WebhookPixBody"]["content"]["application/json"]["schema"]
        )
    with pytest.raises(jsonschema_rs.ValidationError):
        validate(payload | {"status": "PAGA"}, {"$ref": "#/components/schemas/CobPayload"})
    assert len({(path, method) for path, method, _ in answers}) == 13
