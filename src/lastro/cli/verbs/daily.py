from cyclopts import App


def add_to(app: App, imports: App) -> None:
    """Has no verbs yet."""
