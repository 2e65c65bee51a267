from lastro.access.keyring import Keyring
from lastro.reconciliation.model import Balances, compare
from lastro.reconciliation.service import RecordReconciliation


def test_each_kind_of_discrepancy_is_told_apart_and_opposite_errors_do_not_cancel():
    ours = [("same", 1), ("ours", 10), ("twice", 5), ("differs", 7), ("flying", 100)]
    theirs = [("same", 1), ("theirs", 10), ("twice", 5), ("twice", 5), ("differs", 9)]
    comparison = compare(ours, theirs, in_flight=["flying"], balances=Balances(ours=1000, theirs=1010))
    assert {one.reference: (one.kind, one.difference) for one in comparison.discrepancies} == {
        "ours": ("missing_there", -10),
        "theirs": ("missing_here", 10),
        "twice": ("duplicated", 5),
        "differs": ("amount_differs", 2),
        "(balance)": ("balance_differs", 3),
    }
    assert (comparison.matched, comparison.gap) == ({"same"}, 30)


async def test_a_discrepancy_opens_one_case_which_closes_when_it_matches(bank):
    async def reconcile(ours, theirs, source="spi"):
        await bank.shard.writer.run(
            RecordReconciliation(bank.inside.get(Keyring), source, "a day", compare(ours, theirs))
        )
        return await bank.all("/v1/cases", status="open")

    late, explained = await reconcile([("late", 1), ("odd", 2)], [])
    assert (await bank.get(f"/v1/cases/{late['id']}"))["evidence"]["reference"] == "late"
    await bank.resolve(explained, "explain")
    assert await reconcile([("late", 1), ("odd", 2)], []) == [late]
    assert await reconcile([("late", 1)], [("late", 1)], source="other") == [late]
    assert await reconcile([("late", 1)], [("late", 1)]) == []
    assert [run["gap"] for run in await bank.all("/v1/reconciliations", source="spi")] == [3, 3, 0]
    assert await bank.findings() == []
