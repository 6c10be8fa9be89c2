"""A picture of policies and values on a maze."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from torch import Tensor

from mtrl.core.simulator import Maze


def maze_picture(maze: Maze, panels: Mapping[str, Tensor]) -> Figure:
    """One panel for each title and its Q-values `[S, A]`, on one colour scale."""
    rows, columns = np.array(maze.cells).T
    shape = (rows.max() + 1, columns.max() + 1)
    tables = {title: q_values.cpu().numpy() for title, q_values in panels.items()}
    first = next(iter(tables.values())).max(1)
    plain = np.delete(first, list(maze.marks)) if len(maze.marks) < len(first) else first
    width = 3.2 * max(shape[1] / shape[0], 1) ** 0.5
    # TensorBoard's cards are narrow, so the panels stand two in a row.
    lines = -(-len(tables) // 2)
    figure = Figure(figsize=(2 * width + 0.8, 3.4 * lines), layout="constrained")
    grid = [figure.add_subplot(lines, 2, index + 1) for index in range(len(tables))]
    for axes, (title, q_values) in zip(grid, tables.items(), strict=True):
        values = np.full(shape, np.nan)
        values[rows, columns] = q_values.max(1)
        image = axes.imshow(values, cmap="summer", vmin=plain.min(), vmax=plain.max())
        down, right = np.array(maze.moves)[q_values.argmax(1)].T
        axes.quiver(
            columns, rows, right, -down, pivot="middle", scale=2.2, width=0.012, scale_units="x"
        )
        for state, mark in maze.marks.items():
            axes.text(
                columns[state], rows[state] + 0.44, mark, ha="center", fontsize=8, color="darkred"
            )
        axes.set(title=title, xticks=[], yticks=[], facecolor="0.25")
    figure.colorbar(image, ax=grid, label="V at level 1", shrink=0.8)
    return figure
