"""The source stage: from source tasks to knowledge, rehearsed."""
