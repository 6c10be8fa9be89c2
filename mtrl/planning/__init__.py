"""From a belief to a policy."""
