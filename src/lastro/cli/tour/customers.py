from lastro.cli.tour.guide import Guide


async def narrate(guide: Guide) -> None:
    guide.chapter("A customer", "The account exists at once, while the bureau simulator answers four checks.")
    customer = await guide.apply("Marina Exemplo")
    guide.say(f"Branch {customer['branch']}, account {customer['number']}: {customer['status']}.")
    await guide.wait_for_status(customer, "active")

    guide.chapter("A review", "The word PEP in a name fails that check in the simulator, so a person must decide.")
    flagged = await guide.apply("Paulo Exemplo PEP")
    await guide.wait_for_status(flagged, "under_review")
    activation = {"status": "active", "reason": "A short cut"}
    await guide.post(f"/v1/accounts/{flagged['account_id']}/status", activation, expect=422)
    guide.say("No route activates the account around KYC. Resolving the case does.")
    [case] = (await guide.get(f"/v1/cases?subject={flagged['id']}"))["data"]
    await guide.post(
        f"/v1/cases/{case['id']}/resolution", {"action": "approve", "note": "Income is sound."}, expect=200
    )
    await guide.wait_for_status(flagged, "active")
