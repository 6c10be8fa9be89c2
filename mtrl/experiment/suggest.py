"""The loop's acquire step, on a user's own candidate states."""

from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor

from mtrl.access.logged import Episodes, stages_of
from mtrl.core.batches import Transitions
from mtrl.core.errors import InputError
from mtrl.core.text import command_line
from mtrl.data.rounds import even_shares
from mtrl.evaluation import coverage
from mtrl.files import read_log, read_states, write_trials
from mtrl.files.ranges import for_learning
from mtrl.knowledge import Knowledge
from mtrl.linalg.greedy import greedy_variance, posterior_kernel
from mtrl.methods.bayes import Bayes
from mtrl.models.linear.design import design_rows
from mtrl.runs.checkpoint import load_run
from mtrl.runs.folder import needs_trust


def suggest(
    folder: Path,
    candidates: Path,
    count: int,
    have: Path | None,
    episode_end: str | None,
    out: Path,
    trust: bool,
) -> Iterator[str]:
    """Write `count` trials to `out`, and yield the lines that say what they would add."""
    run = load_run(Path(folder), trust=trust)
    knowledge, spec = run.knowledge, run.knowledge.spec
    if not knowledge.features:
        raise InputError(
            "suggest chooses among discrete actions, and this run's are continuous. Let "
            "mtrl.load(DIR).agent() act instead."
        )
    states = read_states(candidates, run.layout)
    yield from states.notes
    observations = torch.as_tensor(states.observations)
    stages = stages_of(states.levels, len(observations), candidates, spec)
    known = None
    if episode_end and have is None:
        yield "--episode-end has no effect without --have."
    if have is not None:
        log = for_learning(read_log(have, layout=run.layout, episode_end=episode_end), run.layout)
        yield from log.notes
        if len(log.task_names) > 1:
            raise InputError(
                f"{have} has {len(log.task_names)} tasks; "
                "--have takes the new task's transitions alone."
            )
        known = Episodes.of(log, have, spec, observations.device)

    rows, actions, present = [], [], stages.unique()[:count].tolist()
    for stage, share in zip(present, even_shares(count, len(present)), strict=True):
        at_stage = (stages == stage).nonzero()[:, 0]
        earlier = (
            Transitions.none(observations) if known is None else known.rows[known.stages == stage]
        )
        picks, summary = _design(knowledge, stage, observations[at_stage], earlier, share)
        places, chosen = spec.actions.split(picks)
        rows.append(at_stage[places])
        actions.append(chosen)
        yield f"Level {stage}: {summary}" if spec.level_dependent else summary
    write_trials(out, states, torch.cat(rows).numpy(), torch.cat(actions).numpy(), run.layout)
    yield f"Wrote {count} trials to {out}. Fill in the outcomes, then run:"
    trusting = ["trust=true"] if needs_trust(run.record) else []
    words = ["mtrl", "env=logged", f"env.target={out}", f"pretrained={folder}", *trusting]
    yield f"  {command_line(words)}"
    if have is not None:
        yield f"Copy the rows of {have} into that file as well, so that the run uses both."


def _design(
    knowledge: Knowledge, stage: int, observations: Tensor, earlier: Transitions, count: int
) -> tuple[Tensor, str]:
    """The picks `[count]` among all pairs of `observations`, and how much they improve coverage."""
    space, features = knowledge.spec.actions, knowledge.features[stage - 1]
    prior = Bayes().belief(knowledge, torch.cat([observations, earlier.observations]), stage)
    pairs = design_rows(prior.condition(earlier), observations)
    legal = space.legal(observations)
    allowed = torch.arange(len(pairs)) if legal is None else legal.flatten().nonzero()[:, 0]
    picks = allowed[greedy_variance(pairs if legal is None else pairs[allowed], count)]
    some = slice(None, None, -(-len(observations) // min(200, -(-2000 // space.count))))
    judged = pairs[torch.arange(len(pairs)).view(-1, space.count)[some].flatten()]
    unasked = design_rows(prior, observations[some])
    total = unasked.values.square().sum() + unasked.shared.square().sum()

    def state(new: Tensor) -> tuple[float, str]:
        left = posterior_kernel(judged, pairs[new]).trace() / total
        rows, actions = space.split(new)
        chosen = torch.cat([earlier.actions, actions])
        if not len(chosen):
            return float(left), "no pairs"
        states = features(torch.cat([earlier.observations, observations[rows]]))
        weights = space.one_hot(chosen)
        covered = coverage(states.values, weights, features(observations).values)
        kappa = "∞" if covered.kappa is None else format(covered.kappa, ".3g")
        return float(left), f"rank {covered.rank} of {covered.dim}, κ = {kappa}"

    (before, old), (after, new) = state(picks[:0]), state(picks)
    return (
        picks,
        f"Coverage goes from {old} to {new}. The prior's variance that is "
        f"left goes from {before:.1%} to {after:.1%}.",
    )
