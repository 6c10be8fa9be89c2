"""From an improvement's interval and the checks of its assumptions to a verdict and its reason."""

from dataclasses import dataclass
from typing import Literal

from mtrl.evaluation.sensitivity import STRONGEST
from mtrl.files.values import READ_TOGETHER

Verdict = Literal["better", "worse", "unsure"]
# Why the logged actions may be taken as free of hidden causes, or why not.
Grounds = Literal[
    "propensities", "declared", "none", "unfit propensities", "continuous", "merged categories"
]

# A hidden state is material if it shifts the improvement by this share.
_MATERIAL = 0.25

_HIDDEN_STATE = (
    "Earlier actions or the step of the episode predict outcomes that the observation does not, so "
    "add what it lacks, such as the last action or the step, to the observation."
)
_DRIFT = (
    "The improvement differs between early and late parts of the log, so the task or the logged "
    "rule has changed; use a recent, steady period alone, or add what changed to the observation."
)
_FEW_EPISODES = (
    "The log's few episodes differ from each other, and the improvement is within that spread, so "
    "log more episodes, which may be shorter."
)
_CENSORED = (
    "Episodes are cut off more often after some actions than after others, so what followed is "
    "missing; log those episodes to their end, or mark the end as terminal and give it its reward."
)
_MERGED = (
    "Several categories that the sources lacked count as one, so the estimate cannot allow for "
    f"actions that depended on them; {READ_TOGETHER}."
)
_NOISE = (
    "The interval of the improvement includes 0, so log more episodes, above all with the "
    "policy's actions."
)
_RESTS_ON = {
    "propensities": "the logged propensities",
    "declared": "your word that nothing unlogged drove the actions",
}
_LACKS = {
    "continuous": "continuous actions have no propensities",
    "none": "the log has no propensities",
    "unfit propensities": "the propensities do not match how often the policy's actions were taken",
}


@dataclass(frozen=True)
class Findings:
    """What a log shows about an improvement.

    Attributes:
        margin: Half its interval, with all that the checks add.
        drift: Its clear shift over the time of the log, or 0.
        hidden_state: Its clear shift by earlier actions or by the step, or 0.
        episodes_differ: Whether the log has few episodes, and their spread sets the margin.
        censored: Whether the actions predict which episodes are cut off.
        sensitivity: The least odds ratio of a hidden cause that would bring the interval to 0.
    """

    improvement: float
    margin: float
    drift: float
    hidden_state: float
    episodes_differ: bool
    censored: bool
    grounds: Grounds
    sensitivity: float


def decide(findings: Findings) -> tuple[Verdict, str]:
    """The verdict, and one sentence on what it rests on, or on what failed and what to do."""
    size = abs(findings.improvement)
    unclear = size <= findings.margin
    if findings.grounds == "merged categories":
        return "unsure", _MERGED
    if unclear and findings.episodes_differ:
        return "unsure", _FEW_EPISODES
    if unclear and findings.drift:
        return "unsure", _DRIFT
    if findings.hidden_state > _MATERIAL * size:
        return "unsure", _HIDDEN_STATE
    if findings.censored:
        return "unsure", _CENSORED
    if unclear:
        return "unsure", _NOISE
    verdict: Verdict = "better" if findings.improvement > 0 else "worse"
    if findings.grounds in _LACKS:
        factor = f"{findings.sensitivity:.3g}" if findings.sensitivity < STRONGEST else "over 100"
        remedy = "" if findings.grounds == "continuous" else "log each action's probability, or "
        return "unsure", (
            f"The policy looks {verdict}, but {_LACKS[findings.grounds]}, and a hidden cause that "
            f"changed the odds of an action by a factor of {factor} could explain that; {remedy}"
            "set env.unconfounded=true if the actions depended on the logged observations alone."
        )
    drift = "the drift that the log shows" if findings.drift else "no clear drift"
    return verdict, (
        f"The whole interval of the improvement is {'above' if verdict == 'better' else 'below'} "
        f"0, given {_RESTS_ON[findings.grounds]}, {drift} and no sign of a material hidden state."
    )
