"""Fits boosted trees with LightGBM, and keeps them as plain data."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from lastro.risk.features import FEATURES
from lastro.risk.offline.history import Days, Observation, replay
from lastro.risk.trees import LEAF, Forest, Node
from lastro.values.errors import SetupError

FEWEST_OF_EACH = 10
_TREES = 200
_PARAMETERS = {
    "objective": "binary",
    "learning_rate": 0.05,
    "num_leaves": 5,
    "feature_fraction": 0.7,
    "max_bin": 4095,  # fraud lives in the tails, which the default 255 bins lump together
    "min_data_in_leaf": 10,
    "lambda_l2": 5,
    "max_delta_step": 2,  # with so few frauds, an unbounded first step overshoots
    "use_missing": False,  # no feature is ever missing, and `Forest` has no branch for that
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "seed": 0,
    "verbosity": -1,
}


class Trained(NamedTuple):
    forest: Forest
    spends: int
    frauds: int


def train(history: Iterable[Observation], days: Days) -> Trained:
    try:
        import lightgbm
        import numpy
    except (ImportError, OSError) as error:
        raise SetupError(f"Training needs the `models` extra: pip install 'lastro[models]'. ({error})") from error
    rows, labels = [], []
    for spend, past in replay(history, days):
        rows.append(past.features(spend))
        labels.append(spend.fraud)
    frauds = sum(labels)
    if min(frauds, len(labels) - frauds) < FEWEST_OF_EACH:
        raise SetupError(
            f"Training needs at least {FEWEST_OF_EACH} frauds and {FEWEST_OF_EACH} honest spends. "
            f"These days have {frauds:,} and {len(labels) - frauds:,}."
        )
    examples = lightgbm.Dataset(numpy.array(rows, dtype=float), numpy.array(labels, dtype=float))
    dumped = lightgbm.train(_PARAMETERS, examples, _TREES).dump_model()
    trees = [_flatten(tree["tree_structure"], 0) for tree in dumped["tree_info"]]
    return Trained(Forest(list(FEATURES), trees), len(labels), frauds)


def _flatten(node: dict[str, Any], index: int) -> list[Node]:
    if "leaf_value" in node:
        return [(LEAF, node["leaf_value"], 0, 0)]
    low = _flatten(node["left_child"], index + 1)
    high = _flatten(node["right_child"], index + 1 + len(low))
    return [(node["split_feature"], node["threshold"], index + 1, index + 1 + len(low)), *low, *high]
