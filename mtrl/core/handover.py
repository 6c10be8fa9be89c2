"""Who acts on a new task: the user's controller, until the agent has shown that it is better."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Acting = Literal["controller", "agent"]

# The agent gives a task back after so many poor episodes in a row.
_POOR = 2


@dataclass(frozen=True)
class Handover:
    """The agent learns from the controller's episodes, and takes over after so many `episodes`.

    Attributes:
        episodes: None if it never does.
        worst: The controller's least return on a held-out source, if it was rehearsed. An agent
            that keeps doing worse than the controller ever has gives the task back for good.
    """

    episodes: int | None
    worst: float | None = None

    def acting(self, returns: Sequence[float]) -> Acting:
        """Who plays the episode after those with these `returns`."""
        if self.episodes is None or len(returns) < self.episodes:
            return "controller"
        if self.worst is None:
            return "agent"
        bar = min([self.worst, *returns[: self.episodes]])
        # The agent may first explore for as long as it did in the rehearsal, beyond one episode.
        judged = returns[2 * self.episodes - 1 :]
        runs = (judged[end - _POOR : end] for end in range(_POOR, len(judged) + 1))
        return "controller" if any(max(run) < bar for run in runs) else "agent"

    def warnings(self, returns: Sequence[float]) -> list[str]:
        """Why the controller is still acting after these episodes, if it is."""
        if self.acting(returns) == "agent":
            return []
        if self.episodes is None and self.worst is None:
            why = "no rehearsal has compared the two; transfer.handover=0 lets the agent act"
        elif self.episodes is None:
            why = "it did at least as well on the held-out sources; raise source.samples"
        elif len(returns) < self.episodes:
            why = f"the rehearsal found the agent better only after {self.episodes} episodes"
        else:
            why = f"{_POOR} times in a row, the agent returned less than the controller ever did"
        return [f"Keep the controller: {why}."]
