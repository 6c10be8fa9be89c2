"""The kinds that the tabular model stores. See docs/runs.md to change one."""

from mtrl.core.codec import Codec
from mtrl.models.tabular.cells import Cells
from mtrl.models.tabular.visits import VisitCounts

CODECS: dict[str, Codec] = {
    "Cells": Codec(Cells, "features metric centres radius exact"),
    "Tally": Codec(
        VisitCounts,
        "cells num_actions tasks pairs entered terminated counts starts rewards squares",
    ),
}
