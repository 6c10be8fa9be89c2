"""A world model that is linear in a task vector, an actor-critic, and a search through both."""
