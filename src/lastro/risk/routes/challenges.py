import re
from typing import Annotated

from msgspec import Meta

from lastro.customers.model import CUSTOMER
from lastro.risk import views
from lastro.risk.challenges import Answer
from lastro.risk.model import CHALLENGE, ChallengeNotPending, ChallengeStatus, TotpLocked, TotpNotEnrolled
from lastro.risk.service.settings import check_code
from lastro.risk.store import CHALLENGES
from lastro.values.errors import Forbidden, InvalidRequest
from lastro.web.calls import Call
from lastro.web.inputs import Body, Id
from lastro.web.pages import Page, PageQuery, page_of_rows
from lastro.web.routing import Routes

routes = Routes("Challenges")

READ = "challenges:read"
WRITE = "challenges:write"
VERIFY = "challenges:verify"

Verified = Annotated[bool, Meta(description="What the app's own check found. False ends the challenge.")]


class NewAnswer(Body):
    code: Annotated[str, Meta(max_length=32, description="From the authenticator.", examples=["123456"])] | None = None
    verified: Verified | None = None

    def __post_init__(self) -> None:
        if (self.code is None) == (self.verified is None):
            raise InvalidRequest("Send either `code` or `verified`.", field="code")
        if self.code is not None:
            self.code = re.sub(r"[\s-]", "", self.code)  # apps show it as 123 456
            if not re.fullmatch(r"[0-9]{6}", self.code):
                raise InvalidRequest("`code` must be six digits. This used no try.", field="code")


class Verification(Body):
    verified: Verified


class ChallengeQuery(PageQuery, kw_only=True):
    customer: Id | None = None
    status: ChallengeStatus | None = None


async def _answer(call: Call, id: str, digits: str | None, verified: bool | None) -> views.Challenge:
    challenge = await call.find(CHALLENGES.by_key, CHALLENGE.parse(id))
    code = await check_code(call.bank, challenge.customer, digits) if digits else None
    command = Answer.to(call.bank, challenge, code=code, verified=verified)
    return views.challenge(await call.run(command, recall=CHALLENGES.by_key))


@routes.post(
    "/v1/challenges/{id}/answer", scope=WRITE, status=200, refusals=[ChallengeNotPending, TotpNotEnrolled, TotpLocked]
)
async def answer_challenge(call: Call, id: str, body: NewAnswer) -> views.Challenge:
    """Read `status`: a wrong code leaves it `pending` while tries are left. `verified` needs `challenges:verify`."""
    if body.verified is not None and not call.caller.has(VERIFY):
        raise Forbidden(f"`verified` needs the scope {VERIFY}.")
    return await _answer(call, id, body.code, body.verified)


@routes.post("/v1/challenges/{id}/verification", scope=VERIFY, status=200, refusals=[ChallengeNotPending])
async def verify_challenge(call: Call, id: str, body: Verification) -> views.Challenge:
    """The same as answering with `verified`, for a client that has only this scope."""
    return await _answer(call, id, None, body.verified)


@routes.get("/v1/challenges", scope=READ)
async def list_challenges(call: Call, query: ChallengeQuery) -> Page[views.Challenge]:
    customer = CUSTOMER.parse_optional(query.customer)
    return await page_of_rows(call, query, CHALLENGES, views.challenge, customer=customer, status=query.status)


@routes.get("/v1/challenges/{id}", scope=READ)
async def get_challenge(call: Call, id: str) -> views.Challenge:
    return views.challenge(await call.find(CHALLENGES.by_key, CHALLENGE.parse(id)))
