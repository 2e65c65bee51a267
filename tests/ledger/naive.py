"""A ledger too simple to be wrong: lists, searched from the start for every answer. It shares no code with Lastro."""

from dataclasses import dataclass, field

LIMIT = 2**53 - 1
NEXT_STATUSES = {
    "active": {"limited", "blocked", "closed"},
    "limited": {"active", "blocked", "closed"},
    "blocked": {"active", "closed"},
    "closed": set(),
}


class No(Exception):
    """Carries every refusal that applies. The ledger may name any one of them."""


def refuse_if(**reasons):
    if applying := {code for code, applies in reasons.items() if applies}:
        raise No(applying)


@dataclass
class Naive:
    """Resources are named by their index in these lists."""

    now: int = 0
    accounts: list = field(default_factory=list)
    transactions: list = field(default_factory=list)
    holds: list = field(default_factory=list)
    blocks: list = field(default_factory=list)

    def statement(self, account):
        lines = []
        for index, transaction in enumerate(self.transactions):
            for owner, amount in transaction["entries"]:
                if owner == account:
                    lines.append((index, amount, sum(line[1] for line in lines) + amount))
        return lines

    def posted(self, account):
        return sum(amount for _, amount, _ in self.statement(account))

    def hold_status(self, hold):
        return "expired" if hold["status"] == "open" and self.now >= hold["deadline"] else hold["status"]

    def in_holds(self, account):
        mine = [hold for hold in self.holds if hold["source"] == account and self.hold_status(hold) == "open"]
        return sum(hold["amount"] - hold["captured"] for hold in mine)

    def blocked(self, account):
        return sum(block["amount"] for block in self.blocks if block["account"] == account and block["active"])

    def balance(self, account):
        free = self.posted(account) - self.in_holds(account)
        return self.posted(account), self.in_holds(account) + sorted([0, free, self.blocked(account)])[1]

    def cannot_afford(self, account, amount):
        left = self.posted(account) - self.in_holds(account) - amount
        if self.blocked(account):
            return left < self.blocked(account)
        return self.accounts[account]["kind"] != "system" and left < -self.accounts[account]["overdraft_limit"]

    def _status_reasons(self, entries):
        statuses = [(self.accounts[account]["status"], amount) for account, amount in entries]
        return {
            "account_cannot_send": any(amount < 0 and status != "active" for status, amount in statuses),
            "account_cannot_receive": any(
                amount > 0 and status in ("blocked", "closed") for status, amount in statuses
            ),
        }

    def _pair_reasons(self, source, destination):
        return {
            "same_account": source == destination,
            "currency_mismatch": self.accounts[source]["currency"] != self.accounts[destination]["currency"],
        }

    def post(self, entries, *, funded=False, reverses=None, **reasons):
        def net(belongs, through=None):
            return sum(amount for account, amount in entries[:through] if belongs(account))

        touched = {account for account, _ in entries}
        after = [(a, self.posted(a) + net(a.__eq__, line + 1)) for line, (a, _) in enumerate(entries)]
        sums = [net(lambda a, code=code: self.accounts[a]["currency"] == code) for code in ("BRL", "USD")]
        general = {
            "unbalanced": any(sums) and not reasons.get("currency_mismatch"),
            "same_account": len(touched) == 1,
            "balance_overflow": any(total > LIMIT or total - self.in_holds(a) < -LIMIT for a, total in after),
            "insufficient_funds": not funded
            and any(net(a.__eq__) < 0 and self.cannot_afford(a, -net(a.__eq__)) for a in touched),
        }
        refuse_if(**general | reasons | self._status_reasons(entries))
        self.transactions.append({"entries": entries, "reverses": reverses})
        return len(self.transactions) - 1

    def transfer(self, source, destination, amount):
        return self.post([(source, -amount), (destination, amount)], **self._pair_reasons(source, destination))

    def reversed_amount(self, index):
        return sum(abs(other["entries"][0][1]) for other in self.transactions if other["reverses"] == index)

    def reverse(self, index, amount):
        entries = self.transactions[index]["entries"]
        left = abs(entries[0][1]) - self.reversed_amount(index)
        if len(entries) > 2:
            refuse_if(partial_reversal_unsupported=amount is not None, exceeds_original=left == 0)
            return self.post([(account, -value) for account, value in entries], reverses=index)
        amount = amount or left
        refuse_if(exceeds_original=amount > left or left == 0)
        return self.post([(account, amount if value < 0 else -amount) for account, value in entries], reverses=index)

    def hold(self, source, destination, amount, expires_in):
        total = self.in_holds(source) + amount
        refuse_if(
            **self._pair_reasons(source, destination),
            **self._status_reasons([(source, -amount), (destination, amount)]),
            insufficient_funds=self.cannot_afford(source, amount),
            balance_overflow=total > LIMIT or self.posted(source) - total < -LIMIT,
        )
        deadline = self.now + (expires_in or float("inf"))
        hold = {"source": source, "destination": destination, "amount": amount, "deadline": deadline}
        self.holds.append(hold | {"captured": 0, "status": "open"})
        return len(self.holds) - 1

    def _open_hold(self, index):
        status = self.hold_status(self.holds[index])
        refuse_if(hold_expired=status == "expired", hold_not_open=status in ("captured", "released"))
        return self.holds[index]

    def capture(self, index, amount, final):
        hold = self._open_hold(index)
        left = hold["amount"] - hold["captured"]
        amount = amount or left
        refuse_if(exceeds_hold=amount > left)
        hold["captured"] += amount
        if final or amount == left:
            hold["status"] = "captured"
        return self.post([(hold["source"], -amount), (hold["destination"], amount)], funded=True)

    def release(self, index):
        self._open_hold(index)["status"] = "released"
        return index

    def block(self, account, amount):
        closed = self.accounts[account]["status"] == "closed"
        refuse_if(account_ended=closed, balance_overflow=self.blocked(account) + amount > LIMIT)
        self.blocks.append({"account": account, "amount": amount, "active": True})
        return len(self.blocks) - 1

    def unblock(self, index):
        refuse_if(block_not_active=not self.blocks[index]["active"])
        self.blocks[index]["active"] = False
        return index

    def set_status(self, account, status):
        refuse_if(illegal_transition=status not in NEXT_STATUSES[self.accounts[account]["status"]])
        is_empty = not (self.posted(account) or self.in_holds(account) or self.blocked(account))
        refuse_if(account_not_empty=status == "closed" and not is_empty)
        self.accounts[account]["status"] = status
        return account

    def set_overdraft_limit(self, account, limit):
        stored = self.accounts[account]
        refuse_if(account_ended=stored["status"] == "closed", overdraft_not_applicable=stored["kind"] == "system")
        stored["overdraft_limit"] = limit
        return account
