from cyclopts import App

GROUPS: list[App] = []
