"""A target's Bellman backup, estimated from its few transitions with or without the prior."""

import torch
from torch import Tensor

from mtrl.bayes.components import NUM_PROBES, on_all_actions, on_each_action, outcome_probes, probes
from mtrl.bayes.outcomes import apply_weights, outcomes_of
from mtrl.bayes.prior import Prior, unit_variance
from mtrl.core.batches import Labels, Transitions
from mtrl.core.features import FeatureMap, Features
from mtrl.core.protocols import Fit
from mtrl.fitters.caution import caution_matrix
from mtrl.fitters.heads import label_scales
from mtrl.linalg.gaussian import Mixture, Rows, climb
from mtrl.linalg.spectra import second_moment

# The sources' noise level counts as this many of the target's transitions.
_NOISE_TRUST = 20.0
# The expected variance of dynamics that no source shows, in units of noise.
_NOVELTY = 0.01
# A correction whose variance is well below this, in the same units, is mostly held back: a small
# error that is systematic, such as a wrong slip rate, harms a policy less than noise of that size.
_HARMLESS = 2.0
# The probes stand for all value functions if they span this share of the features.
_SPANNED = 0.75
# Dynamics are unlike the sources' if they are this many times as far from their mean as a source's.
_UNLIKE = 3.0
# Outcomes are new if no mix of sources explains this share of them. See `OutcomePrior.update`.
_NEW_OUTCOMES = 0.1


class _Target:
    """A target's pairs in given features."""

    def __init__(self, states: Features, actions: Tensor) -> None:
        self.design = states.dense(actions)
        self.rows, self.shape = Rows(self.design), (states.num_blocks, states.width)

    def gram(self) -> Tensor:
        """ΦᵀΦ of each block, `[C, k, k]`."""
        blocks: Tensor = self.rows.matrix.unflatten(1, self.shape).transpose(0, 1)
        return blocks.mT @ blocks


class Uninformed:
    """A fitter from the target's transitions alone: the strong scratch baseline.

    Its Gaussian prior may share a state's value among its actions, and may favour the directions
    in which states vary most. Marginal likelihood weighs those parts, which also sets the ridge.
    """

    def __init__(self, features: FeatureMap, rows: Transitions, caution: float) -> None:
        self._features, self._caution = features, caution
        states, entered = features(rows.observations), features(rows.next_observations).of_states()
        self._target = target = _Target(states, rows.actions)
        moment = second_moment(torch.cat([states.of_states(), entered]))
        shape = moment * moment.trace() / moment.square().sum().clamp(min=1e-300)
        kinds = (on_each_action, on_all_actions)
        components = [kind(states.num_blocks, each) for each in (None, shape) for kind in kinds]
        model = Mixture(target.rows.matrix, components)

        columns = outcome_probes(rows.rewards, rows.terminated, probes(entered.double() @ shape))
        columns = columns[:, columns.any(0)]
        evidence = (target.rows.project(columns), columns.square().sum(0), len(rows), 0.0)
        start = [unit_variance(states, rows.actions)] * len(components)
        weights = climb(lambda w: model.cost(w, *evidence), start, toll=0.1)
        self._gain, self._inverse = model.gain(weights), model.inverse(weights)

    def errors(self, columns: Tensor) -> Tensor:
        """The leave-one-out errors `[n, K]` in predicting `columns [n, K]`."""
        return self._target.rows.leave_one_out(self._inverse, columns)

    def __call__(self, labels: Labels, previous: Fit, seed: int) -> Fit:
        target, values, caution = self._target, labels.values, None
        heads = self._gain @ target.rows.project(values)
        if self._caution:
            noise = (values - target.design @ heads).square().mean()
            caution = caution_matrix(target.gram(), len(values), noise, values, self._caution)
        return Fit(self._features, heads.view(1, *target.shape, 1), caution=caution)


class Informed:
    """A fitter that starts from the sources' model and corrects it by the target's transitions.

    The pool of source transitions is relabelled with the target's estimated reward and
    termination. Regressing those labels gives the prior mean of each level's backup, and the
    target's own labels correct it through a Gaussian process on φ. See `Bayes` for the arguments.

    Attributes:
        new_outcomes: Whether the target's rewards or endings are like no mix of the sources'.
        unlike: Whether the target's next states are much farther from the sources' mean than a
            source's own are, at similar pairs.
        misleading: Whether the sources' mean predicts those next states worse than a constant.
        columns: `[n, 2 + J]`, the target's outcomes and probes.
        errors: `[n, 2 + J]`, the leave-one-out errors in predicting them.
    """

    def __init__(
        self,
        prior: Prior,
        rows: Transitions,
        discount: float,
        caution: float,
        outcomes: bool,
        dynamics: bool,
    ) -> None:
        self._features, self._discount, self._caution = prior.features, discount, caution
        pool, actions = prior.pool, prior.features.actions
        rows = rows.encoded(prior.features)
        imagined, self.new_outcomes = prior.typical, False
        if outcomes:
            offset, novelty = prior.outcomes.update(rows, actions)
            imagined = imagined + apply_weights(offset, pool, actions)
            self.new_outcomes = novelty > _NEW_OUTCOMES and _stands_out(prior, rows)
        # A reward beyond any that was seen is an extrapolation, which a plan would loop on.
        self._rewards = imagined[:, 0].clamp(*torch.cat([pool.rewards, rows.rewards]).aminmax())
        self._ending = imagined[:, 1].clamp(0, 1)
        self._entered = prior.entered
        self._ridge = 1e-3 / prior.unit

        self._target = target = _Target(Features(rows.observations, actions), rows.actions)
        seen = probes(Features(rows.next_observations, actions).of_states())
        self.columns = outcome_probes(rows.rewards, rows.terminated, seen)
        moving = ~rows.terminated & dynamics
        self._pool = prior.pool_solver(target.design[moving], seen[moving])
        expected = outcome_probes(self._rewards, self._ending, prior.probes)
        mean = self._pool.solve(expected, self._ridge)
        misfit = (self._pool.predict(mean) - expected).square()
        noise = self._pool.weights @ misfit / self._pool.weights.sum()
        # The pool mixes tasks, so part of its spread is their variety and no noise.
        own = (prior.probe_noise.sum() / noise[2:].sum()).clamp(max=1)
        noise = own * noise + 1e-4 * label_scales(expected) ** 2
        residuals = (self.columns - target.design @ mean.flatten(0, 2)) / noise.sqrt()

        blocks = target.shape[0]
        components = [lambda x: x @ prior.dynamics, on_each_action(blocks), on_all_actions(blocks)]
        model = Mixture(target.rows.matrix, components)
        evidence = (
            target.rows.project(residuals),
            residuals.square().sum(0),
            len(rows),
            _NOISE_TRUST,
        )
        start = [1.0, _NOVELTY * prior.unit, _NOVELTY * prior.unit]
        weights = (
            climb(lambda w: model.cost(w, *evidence), start, toll=0.3) if dynamics else [0.0] * 3
        )
        self.errors = target.rows.leave_one_out(model.inverse(weights), residuals) * noise.sqrt()
        usual = float((target.design @ prior.dynamics * target.design).sum(1).mean())
        size = weights[0] * usual + (weights[1] + weights[2]) / prior.unit
        distance = float(residuals[:, 2:].square().mean())
        # A design favours extreme pairs, at which the features may fit the sources poorly too.
        self.unlike = distance > _UNLIKE * (1 + usual) and distance > _UNLIKE * prior.nearby(
            rows, (misfit / noise)[:, 2:].mean(1)
        )
        spread = (self.columns[:, 2:].var(0, correction=0) / noise[2:]).mean()
        self.misleading = bool(distance > spread)
        kept = [weight * size**2 / (size**2 + _HARMLESS**2) for weight in weights]
        # What the sources show of the probes is never held back if it holds for value functions
        # too. With much wider features it does not, and would leak value between distant states.
        if _SPANNED * target.shape[1] <= NUM_PROBES:
            kept[0] = max(kept[0], min(weights[0], 1.0))
        self._gain = model.gain(kept)

    def __call__(self, labels: Labels, previous: Fit, seed: int) -> Fit:
        target, imagined, caution = self._target, self._rewards, None
        if labels.next_value is not None:
            imagined = imagined + self._discount * (1 - self._ending) * self._entered.values(
                labels.next_value
            )
        mean = self._pool.solve(imagined[:, None], self._ridge)
        correction = self._gain @ target.rows.project(
            labels.values - target.design @ mean.view(-1, 1)
        )
        everything = torch.cat([imagined, labels.values[:, 0]])
        if self._caution:
            noise = self._pool.errors(mean, imagined[:, None], self._pool.weights)[0]
            gram = self._pool.gram[0] + target.gram()
            caution = caution_matrix(gram, len(everything), noise, everything, self._caution)
        bounds = torch.stack(everything.aminmax())[None]
        return Fit(self._features, mean + correction.view_as(mean), bounds=bounds, caution=caution)


def _stands_out(prior: Prior, rows: Transitions) -> bool:
    """Whether a target's outcomes depart from the mean by more than poor features explain."""
    model, actions = prior.outcomes, prior.features.actions

    def misfit(outcomes: Tensor, some: Transitions) -> Tensor:
        errors = outcomes - apply_weights(model.mean, some, actions)
        return (errors / model.noise).square().sum(1)

    usual = prior.nearby(rows, misfit(prior.typical, prior.pool))
    return float(misfit(outcomes_of(rows), rows).mean()) > _UNLIKE * usual
