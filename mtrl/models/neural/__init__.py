"""Continuous actions: a model that is linear in a task vector, and a planner that follows it."""
