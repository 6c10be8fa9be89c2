"""A picture of the sources' task vectors."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from mtrl.report.style import COLOURS, label_axes, new_figure

# More numbers would cover each other.
_MOST_LABELS = 60


def vector_picture(embeddings: Sequence[Sequence[float]]) -> Figure:
    """The first two principal components of `embeddings [T, K]`, with each source's position."""
    centred = np.array(embeddings) - np.mean(embeddings, 0)
    scores, values, _ = np.linalg.svd(centred, full_matrices=False)
    points = (scores * values)[:, :2]
    shares = values**2 / max((values**2).sum(), 1e-12)
    figure, (axes,) = new_figure()
    axes.scatter(points[:, 0], points[:, 1], s=14, color=COLOURS[0])
    axes.set_aspect("equal", "datalim")
    for task, point in enumerate(points[:_MOST_LABELS]):
        axes.annotate(str(task), point, xytext=(3, 3), textcoords="offset points", fontsize=7)
    x, y = (f"component {place + 1}: {shares[place]:.0%} of the variance" for place in (0, 1))
    label_axes(axes, x, y, "The sources' task vectors, as the policy gets them")
    return figure
