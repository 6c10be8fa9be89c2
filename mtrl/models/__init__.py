"""The three models. Each has a prior, a belief and a planner, and none imports another."""
