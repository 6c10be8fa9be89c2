"""The tabular model: a posterior over a table of cells, cheap enough to update at every step."""
