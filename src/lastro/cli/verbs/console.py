"""`lastro operators`. It works on the database, since an API key must not be enough to make a second operator."""

from cyclopts import App

from lastro.cli.options import KeyOptions, LedgerOptions

operators = App(name="operators", help="Manage the people who use the console.")
GROUPS: list[App] = [operators]


@operators.command
def add(name: str, /, *, role: str = "viewer", options: KeyOptions | None = None) -> int:
    """Make an operator, and print the one-time link with which they choose a password and an authenticator.

    Parameters
    ----------
    name
        What they sign in with, such as ana.souza or an email address.
    role
        viewer, analyst, treasurer or admin.
    """
    from lastro.cli.verbs import console_operators

    return console_operators.add(options or KeyOptions(), name, role)


@operators.command
def link(name: str | None = None, /, *, options: KeyOptions | None = None) -> int:
    """Print a new one-time link.

    Parameters
    ----------
    name
        This operator loses their password, authenticator and sessions, and sets them up again. With no name, the link
        signs straight in to a sandbox.
    """
    from lastro.cli.verbs import console_operators

    return console_operators.link(options or KeyOptions(), name)


@operators.command(name="role")
def change_role(name: str, role: str, /, *, options: LedgerOptions | None = None) -> int:
    """Change an operator's role to viewer, analyst, treasurer or admin. It ends their sessions."""
    from lastro.cli.verbs import console_operators

    return console_operators.change_role(options or LedgerOptions(), name, role)


@operators.command
def disable(name: str, /, *, options: LedgerOptions | None = None) -> int:
    """End an operator's access, at once."""
    from lastro.cli.verbs import console_operators

    return console_operators.disable(options or LedgerOptions(), name)


@operators.command(name="list")
def list_operators(*, options: LedgerOptions | None = None, json: bool = False) -> int:
    """Show every operator."""
    from lastro.cli.verbs import console_operators

    return console_operators.show(options or LedgerOptions(), as_json=json)
