"""A simulator of a KYC provider. It judges by trigger words in names, and keeps nothing."""

import re

from aiohttp import web

from lastro.sandbox.faults import Faults

TRIGGERS = {
    "IRREGULAR": ("tax_id", "failed", "The tax id is suspended."),
    "IMPOSTOR": ("identity", "failed", "The selfie does not match the document."),
    "UNDECIDED": ("identity", "pending", None),
    "SANCTIONED": ("sanctions", "failed", "The name is on a sanctions list."),
    "PEP": ("pep", "failed", "A politically exposed person."),
}


class BureauSimulator:
    def __init__(self, faults: Faults) -> None:
        self._faults = faults

    async def check(self, request: web.Request) -> web.Response:
        check = await request.json()
        if code := await self._faults.strike("bureau"):
            return web.json_response({"result": "failed", "reason": code})
        words = {word for party in check["parties"] for word in re.findall(r"\w+", party["name"].upper())}
        for trigger, (kind, result, reason) in TRIGGERS.items():
            if trigger in words and kind == check["kind"]:
                return web.json_response({"result": result, "reason": reason})
        return web.json_response({"result": "passed"})
