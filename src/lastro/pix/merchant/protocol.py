"""The merchant API's errors, bodies and lists. Its callers read Portuguese, as its specification is written."""

import re
from datetime import UTC, datetime
from typing import Annotated, Any, TypeVar
from urllib.parse import parse_qsl

import msgspec
from msgspec import Meta

from lastro.pix.formats.markup import timestamp
from lastro.storage.connections import Connection
from lastro.storage.tables import Conditions, Row, Table
from lastro.web.raw import RawRequest, RawResponse

Parsed = TypeVar("Parsed")
Json = dict[str, Any]

_TITLES = {400: "Requisição inválida", 401: "Acesso negado", 403: "Acesso negado", 404: "Não encontrado"}
_ERROR_PATH = re.compile(r" - at `\$(.*)`$")
_UNESCAPED_PLUS = re.compile(r" (?=\d\d:\d\d$)")


class ApiPixError(Exception):
    def __init__(self, status: int, name: str, detail: str, *, field: str | None = None) -> None:
        self.status, self.name, self.detail, self.field = status, name, detail, field

    def response(self) -> RawResponse:
        problem: Json = {
            "type": f"https://pix.bcb.gov.br/api/v2/error/{self.name}",
            "title": _TITLES.get(self.status, "Serviço indisponível"),
            "status": self.status,
            "detail": self.detail,
        }
        if self.field:
            problem["violacoes"] = [{"razao": self.detail, "propriedade": self.field}]
        headers = {"WWW-Authenticate": "Bearer"} if self.status == 401 else {}
        return RawResponse(self.status, "application/problem+json", msgspec.json.encode(problem), headers)


def answer(body: object, status: int = 200) -> RawResponse:
    if body is None:
        return RawResponse(status, "text/plain", b"")
    return RawResponse(status, "application/json", msgspec.json.encode(body))


def converted(value: object, kind: type[Parsed], *, error: str, root: str, strict: bool = True) -> Parsed:
    try:
        return msgspec.convert(value, kind, strict=strict)
    except msgspec.ValidationError as invalid:
        field = root + (path[1] if (path := _ERROR_PATH.search(str(invalid))) else "")
        cause = _ERROR_PATH.sub("", str(invalid))[:200]
        raise ApiPixError(400, error, f"O campo {field} não respeita o schema: {cause}.", field=field) from None


def json_body(request: RawRequest) -> Json:
    """A null member counts as absent, since many clients send their empty fields that way."""

    def without_nulls(value: Any) -> Any:
        return {k: without_nulls(v) for k, v in value.items() if v is not None} if isinstance(value, dict) else value

    try:
        return dict(without_nulls(msgspec.json.decode(request.body, type=dict[str, Any])))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise ApiPixError(400, "RequisicaoInvalida", "O corpo deve ser um objeto JSON em UTF-8.") from None


class Listing(msgspec.Struct, kw_only=True, omit_defaults=True):
    inicio: Annotated[datetime, Meta(tz=True)] | None = None
    fim: Annotated[datetime, Meta(tz=True)] | None = None
    cpf: Annotated[str, Meta(pattern=r"^[0-9]{11}$")] | None = None
    cnpj: Annotated[str, Meta(pattern=r"^[0-9A-Z]{14}$")] | None = None
    status: Annotated[str, Meta(pattern=r"^[A-Z_]{1,40}$")] | None = None
    txid: Annotated[str, Meta(pattern=r"^[A-Za-z0-9]{1,35}$")] | None = None
    txIdPresente: bool | None = None
    devolucaoPresente: bool | None = None
    locationPresente: bool | None = None
    page: Annotated[int, Meta(ge=0, lt=2**31)] = msgspec.field(name="paginacao.paginaAtual", default=0)
    size: Annotated[int, Meta(ge=1, le=1000)] = msgspec.field(name="paginacao.itensPorPagina", default=100)

    @classmethod
    def of(cls, request: RawRequest, *, error: str, needs_period: bool = True) -> "Listing":
        given = {name: _UNESCAPED_PLUS.sub("+", value) for name, value in parse_qsl(request.query_string)}
        listing = converted(given, cls, error=error, root="query", strict=False)
        start, end = listing.inicio, listing.fim
        faults = {
            "Os parâmetros inicio e fim são obrigatórios.": needs_period and not (start and end),
            "O parâmetro fim é anterior ao parâmetro inicio.": start and end and end < start,
            "Os anos devem estar entre 2 e 9998.": any(not 1 < one.year < 9999 for one in (start, end) if one),
            "Os parâmetros cpf e cnpj não podem vir juntos.": listing.cpf and listing.cnpj,
        }
        if cause := next((cause for cause, applies in faults.items() if applies), None):
            raise ApiPixError(400, error, cause, field="query")
        return listing

    async def fetch(
        self, connection: Connection, table: Table[Row], conditions: Conditions, time_column: str
    ) -> tuple[list[Row], Json]:
        """The page, and the answer's `parametros`. Times are shown in milliseconds, so they are compared that way."""
        conditions.add(f"{time_column} >= {{}}", self.inicio and self.inicio.astimezone(UTC))
        conditions.add(f"{time_column} < {{}}::timestamptz + interval '1 ms'", self.fim and self.fim.astimezone(UTC))
        total = await connection.fetchval(
            f"select count(*) from {table.name} where {conditions}", *conditions.arguments
        )
        page = f"{conditions} order by {table.key} limit {self.size} offset {self.page * self.size}"
        echoed = {name: value for name, value in msgspec.to_builtins(self).items() if "." not in name}
        echoed |= {name: timestamp(instant) for name in ("inicio", "fim") if (instant := getattr(self, name))}
        echoed["paginacao"] = {
            "paginaAtual": self.page,
            "itensPorPagina": self.size,
            "quantidadeDePaginas": max(1, -(-total // self.size)),
            "quantidadeTotalDeItens": total,
        }
        return await table.where(connection, page, *conditions.arguments), echoed
