"""A trained model as plain data: boosted trees that a server scores with no native library."""

import math
from collections.abc import Sequence
from typing import Annotated

import msgspec
from msgspec import Meta

from lastro.risk.features import FEATURES
from lastro.values.errors import InvalidRequest

Node = tuple[int, Annotated[float, Meta(ge=-1e18, le=1e18)], int, int]
"""A feature's index, a threshold, and where to go when at most it and when above. A leaf is (-1, value, 0, 0)."""
LEAF = -1


class Forest(msgspec.Struct, forbid_unknown_fields=True):
    """As `lastro risk train` writes it."""

    features: list[str]
    trees: Annotated[
        list[Annotated[list[Node], Meta(min_length=1, max_length=255)]], Meta(min_length=1, max_length=500)
    ]

    def __post_init__(self) -> None:
        if tuple(self.features) != FEATURES:
            raise InvalidRequest("`features` are not this release's. Train the model again.", field="features")
        for tree in self.trees:
            for index, (feature, _, low, high) in enumerate(tree):
                # Branches lead only forwards, so every walk ends.
                is_branch = 0 <= feature < len(FEATURES) and index < min(low, high) and max(low, high) < len(tree)
                if feature != LEAF and not is_branch:
                    raise InvalidRequest("`trees` has a branch that leads nowhere.", field="trees")

    def probability(self, features: Sequence[float]) -> float:
        total = 0.0
        for tree in self.trees:
            feature, value, low, high = tree[0]
            while feature != LEAF:
                feature, value, low, high = tree[low if features[feature] <= value else high]
            total += value
        return 1 / (1 + math.exp(min(-total, 700)))
