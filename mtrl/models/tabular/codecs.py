"""The kinds that the tabular model stores. See docs/runs.md to change one."""

from mtrl.core.codec import Codec
from mtrl.models.tabular.cells import StateAggregation
from mtrl.models.tabular.payout import Payout
from mtrl.models.tabular.prior import MovePrior, RewardPrior, TablePrior
from mtrl.models.tabular.visits import VisitCounts

CODECS: dict[str, Codec] = {
    "Cells": Codec(
        StateAggregation, "features metric centres radius exact interpolation_dims tails"
    ),
    "TableMoves": Codec(
        MovePrior, "pairs entered terminated base loadings concentration novelty noise"
    ),
    "TablePayout": Codec(Payout, "running least most"),
    "TablePrior": Codec(TablePrior, "config cells rewards moves masks payout"),
    "TableRewards": Codec(
        RewardPrior, "mean entering loadings usual effects residual noise centre spread"
    ),
    "Tally": Codec(
        VisitCounts,
        "cells num_actions tasks pairs entered terminated counts starts rewards squares legal "
        "next_legal",
    ),
}
