"""What a rehearsal says is wrong, and what to try, in plain words. A good one says nothing."""

from mtrl.learning.gaps import Gaps
from mtrl.learning.script import Script

# A mean gap from this size on is worth a warning.
_LARGE = 0.2


def advice(gaps: Gaps, script: Script, searched: bool) -> list[str]:
    """The warnings on the chosen candidate's `gaps`. `searched` says if others were on offer."""
    count, found = len(gaps.solved), []
    other = "your own module" if searched else "representation=auto"
    if 4 * (unsolved := count - int(gaps.solved.sum())) >= count:
        found.append(
            f"The sources' own policies are poor: on {unsolved} of {count} held-out sources, none "
            "did better than random actions, even with all of that source's data. Raise "
            "source.samples, check that env.horizon lets an episode reach its reward, "
            f"or try {other}."
        )
    elif gaps.misfit >= _LARGE / 4 or gaps.informed.mean() >= _LARGE:
        error = float(gaps.optimism[gaps.solved].abs().mean())
        found.append(
            "The sources' own policies may be poor: with all of a source's data, the model "
            f"misjudged its own return by {error:.0%} of the gain over random actions, and lost "
            f"{float(gaps.informed.mean().clamp(min=0)):.0%} of it to the best policy found. "
            f"Raise source.samples, or try {other}."
        )
    left = float((gaps.means[:, -1] - gaps.informed).mean())
    if left >= _LARGE:
        found.append(
            f"The sources say too little about each other for a budget of {script.budgets[-1]:,}: "
            f"held-out sources kept a gap of {left:.2f} to what their own data gives. Raise the "
            "budget, or add source tasks that are more like each other."
        )
    return found
