"""The few-query method: a prior over tasks from the sources, and its update by a target."""
