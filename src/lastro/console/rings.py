"""Lays a ring out as a picture: the collector in the middle, and the rest around."""

import math
from typing import NamedTuple

from lastro.console.api import Json

MOST_DRAWN = 40
_CENTRE, _RADII = (400, 240), (230, 190)


class Node(NamedTuple):
    id: str
    kind: str
    x: float
    y: float
    is_account: bool


class Edge(NamedTuple):
    start: Node
    end: Node
    amount: int | None
    """None joins an account to a device."""


class Picture(NamedTuple):
    nodes: list[Node]
    edges: list[Edge]
    left_out: int


def picture(graph: Json) -> Picture:
    kinds = {node["id"]: node.get("role", node["type"]) for node in graph["nodes"]}
    [collector] = [name for name, kind in kinds.items() if kind == "collector"]
    # In the order of their devices, so that the accounts that share one sit beside it.
    shared = sorted((edge["to"], edge["from"]) for edge in graph["edges"] if edge["type"] == "device")
    ordered = [name for device, account in shared for name in (account, device)]
    others = [name for name in dict.fromkeys([*ordered, *kinds]) if name != collector]
    places: dict[str, tuple[float, float]] = {collector: _CENTRE}
    for index, name in enumerate(around := others[:MOST_DRAWN]):
        angle = math.tau * index / len(around)
        places[name] = _CENTRE[0] + _RADII[0] * math.sin(angle), _CENTRE[1] - _RADII[1] * math.cos(angle)
    nodes = {name: Node(name, kinds[name], round(x), round(y), name[:4] == "acc_") for name, (x, y) in places.items()}
    drawn = [edge for edge in graph["edges"] if edge["from"] in nodes and edge["to"] in nodes]
    edges = [Edge(nodes[edge["from"]], nodes[edge["to"]], edge.get("amount")) for edge in drawn]
    return Picture(list(nodes.values()), edges, len(others) - len(around))
