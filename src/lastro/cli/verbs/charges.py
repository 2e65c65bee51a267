from pathlib import Path

from cyclopts import App

from lastro.cli.options import ClientOptions

providers = App(name="providers", help="Reconcile with the providers that collect charges.")
GROUPS: list[App] = [providers]


@providers.command
def reconcile(
    name: str, /, *, since: str | None = None, until: str | None = None, client: ClientOptions | None = None
) -> int:
    """Compare a provider's list of payments with ours. Exit 0 when they agree, 1 with discrepancies.

    Parameters
    ----------
    name
        The provider's name.
    since
        An RFC 3339 time. By default, a day before the end.
    until
        An RFC 3339 time. By default, now.
    """
    from lastro.cli.verbs import charges_reconciling

    return charges_reconciling.reconcile(name, client or ClientOptions(), since=since, until=until)


@providers.command
def settle(
    name: str,
    file: Path,
    /,
    *,
    currency: str = "BRL",
    encoding: str = "utf-8",
    dry_run: bool = False,
    client: ClientOptions | None = None,
) -> int:
    """Check a settlement report, and post its fees and payouts. A line is posted once, however often it is sent.

    Parameters
    ----------
    name
        The provider's name.
    file
        A CSV with type, id, amount and optionally fee and currency. Amounts are in reais.
    currency
        Of the amounts.
    encoding
        Of the file.
    dry_run
        Print what was read, in minor units, and post nothing.
    """
    from lastro.cli.verbs import charges_reconciling

    return charges_reconciling.settle(
        name, file, client or ClientOptions(), currency=currency, encoding=encoding, dry_run=dry_run
    )
