"""How the learner reaches tasks: by metered queries of a simulator, or through a log."""
