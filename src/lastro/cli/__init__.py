"""The `lastro` command. Each verb imports what it needs when it runs, which keeps `--help` quick."""

import sys
from pathlib import Path
from typing import Annotated

from cyclopts import App, CycloptsError, Parameter, validators
from platformdirs import user_data_path

from lastro.values.errors import SetupError

app = App(
    name="lastro",
    help="The open core of a Brazilian digital bank.",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)

Data = Annotated[Path | None, Parameter(env_var="LASTRO_DATA")]
DatabaseUrl = Annotated[str | None, Parameter(env_var="LASTRO_DATABASE_URL")]


def default_folder(*, sandbox: bool) -> Path:
    return user_data_path("lastro") / ("sandbox" if sandbox else "live")


@app.command
def serve(
    *,
    data: Data = None,
    port: Annotated[int, Parameter(validator=validators.Number(gte=0, lte=65535))] = 8000,
    sandbox: bool = False,
    database_url: DatabaseUrl = None,
) -> int:
    """Serve the API on 127.0.0.1.

    Parameters
    ----------
    data
        The data folder. By default, `lastro/sandbox` or `lastro/live` in the user's data directory.
    port
        0 picks a free one.
    sandbox
        Play money. Sandbox data never opens as live, nor the reverse.
    database_url
        An existing PostgreSQL to use, in place of a private one in the data folder.
    """
    from lastro.cli.serving import run

    return run(data or default_folder(sandbox=sandbox), port=port, sandbox=sandbox, database_url=database_url)


@app.command
def verify(
    *,
    data: Data = None,
    sandbox: bool = False,
    database_url: DatabaseUrl = None,
    repair: bool = False,
    head: str | None = None,
) -> int:
    """Check the books, whether or not the server is running. Exit 0 when sound, 1 with findings.

    Parameters
    ----------
    data
        The data folder.
    sandbox
        Check the default sandbox folder, not the default live one.
    database_url
        Check this database, and ignore the data folder.
    repair
        Rebuild the projections that differ from the log.
    head
        A head that an earlier check printed. The log must still contain it.
    """
    from lastro.cli.verifying import run

    return run(data or default_folder(sandbox=sandbox), database_url=database_url, repair=repair, head=head)


@app.command
def demo(
    *,
    url: Annotated[str | None, Parameter(env_var="LASTRO_URL")] = None,
    api_key: Annotated[str | None, Parameter(env_var="LASTRO_API_KEY")] = None,
    data: Data = None,
) -> int:
    """Take a narrated tour of a running sandbox.

    Parameters
    ----------
    url
        By default, the server on the data folder.
    api_key
        By default, the data folder's admin key.
    data
        By default, the sandbox that `scripts/start` runs.
    """
    from lastro.cli.touring import run

    return run(data or default_folder(sandbox=True), url=url, api_key=api_key)


@app.command
def bench(
    *,
    accounts: Annotated[int, Parameter(validator=validators.Number(gte=10))] = 100_000,
    entries: Annotated[int, Parameter(validator=validators.Number(gte=0))] = 0,
    seconds: Annotated[int, Parameter(validator=validators.Number(gte=1, lte=600))] = 10,
    json: bool = False,
) -> int:
    """Measure a scratch server through HTTP, against a textbook ledger on the same machine.

    Parameters
    ----------
    accounts
        How many accounts the load is spread over.
    entries
        How many entries to post before measuring.
    seconds
        The length of each trial.
    json
        Print the figures as JSON.
    """
    from lastro.cli.benchmarking import run

    return run(accounts=accounts, entries=entries, seconds=seconds, as_json=json)


def main() -> None:
    try:
        sys.exit(app(exit_on_error=False))
    except CycloptsError:  # already explained on standard error
        sys.exit(2)
    except SetupError as error:
        print(f"lastro: {error}", file=sys.stderr)
        sys.exit(2)
