"""How reward and termination follow from a transition, and how that varies between tasks.

Both are modelled as linear in z = [φ(s, a), ψ(s′)]. Since z includes the state that was entered,
a slip is no noise here: one query tells exactly what entering that state pays.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from mtrl.bayes.components import on_all_actions
from mtrl.core.actions import Discrete
from mtrl.core.batches import Transitions
from mtrl.core.features import Features
from mtrl.fitters.heads import label_scales
from mtrl.linalg.gaussian import Component, Mixture, Rows, climb
from mtrl.linalg.spectra import eigen, pseudo_inverse

# The least noise, as a share of an outcome's spread.
_NOISE_FLOOR = 0.003
# How many sources decide the structureless components' weights, and the most rows used of each.
_TUNING_TASKS = 4
_ROWS_PER_TASK = 3000
# A target is expected to leave the sources' span by this share of the tasks' variance.
_NOVELTY = 1e-3


def transition_features(rows: Transitions, actions: Discrete) -> Tensor:
    """z, `[M, d + k]`, of encoded transitions."""
    entered = Features(rows.next_observations, actions).of_states().double()
    return torch.cat([Features(rows.observations, actions).dense(rows.actions), entered], dim=1)


def apply_weights(weights: Tensor, rows: Transitions, actions: Discrete) -> Tensor:
    """z·weights as `[M, 2]`, for `weights [2, d + k]`, without writing z out."""
    states, weights = Features(rows.observations, actions), weights.float()
    heads = weights[:, : states.dim].unflatten(1, (states.num_blocks, -1))
    own = states.q_values(heads).gather(2, rows.actions.expand(2, -1)[:, :, None])[:, :, 0]
    entered = Features(rows.next_observations, actions).of_states()
    return (own.T + entered @ weights[:, states.dim :].T).double()


def outcomes_of(rows: Transitions) -> Tensor:
    """Reward and termination, `[M, 2]`."""
    return torch.stack([rows.rewards, rows.terminated.double()], dim=1)


@dataclass(frozen=True)
class OutcomePrior:
    """A Gaussian over the weights `[2, p]` of reward and termination on z, jointly.

    Attributes:
        mean: `[2, p]`.
        noise: `[2]`, the standard deviation of what z does not explain.
        directions: `[2, p, R]`, a root of the covariance between source tasks, in units of noise.
        spread: `[2, 3]`, the weights of the structureless components that describe how the sources
            differ: by state, by state and action, and by next state.
    """

    mean: Tensor
    noise: Tensor
    directions: Tensor
    spread: Tensor

    @classmethod
    def learn(
        cls, tasks: Sequence[Transitions], actions: Discrete
    ) -> tuple["OutcomePrior", Tensor]:
        """The prior of some tasks' encoded transitions, and each one's offset `[T, 2, p]`."""
        tasks = [rows[:: -(-len(rows) // _ROWS_PER_TASK)] for rows in tasks]
        components = _components(Features(tasks[0].observations, actions))
        scales = label_scales(torch.cat([outcomes_of(rows) for rows in tasks]))
        grams, moments = [], []
        for rows in tasks:
            z = transition_features(rows, actions)
            grams.append(z.T @ z)
            moments.append(z.T @ (outcomes_of(rows) / scales))
        gram, moment = torch.stack(grams), torch.stack(moments)
        total = gram.sum(0)
        total.diagonal().add_(1e-6 * total.trace() / len(total))
        mean = pseudo_inverse(total) @ moment.sum(0)

        chosen = sorted(tasks, key=len, reverse=True)[:_TUNING_TASKS]
        designs = [transition_features(rows, actions) for rows in chosen]
        residuals = [
            outcomes_of(rows) / scales - z @ mean for rows, z in zip(chosen, designs, strict=True)
        ]
        spread = _likeliest_spread(designs, residuals, components)

        identity = torch.eye(len(total), dtype=total.dtype, device=total.device)
        offsets = []
        for output in range(2):
            covariance = _sum(spread[output], components)(identity)
            right = covariance @ (moment - gram @ mean)[:, :, output, None]
            offsets.append(torch.linalg.solve(covariance @ gram + identity, right)[:, :, 0])
        weights = (torch.stack(offsets, dim=1) + mean.T) * scales[:, None]  # [T, 2, p]

        errors = [
            outcomes_of(r) - apply_weights(w, r, actions)
            for r, w in zip(tasks, weights, strict=True)
        ]
        noise = torch.maximum(torch.cat(errors).square().mean(0).sqrt(), _NOISE_FLOOR * scales)
        centred = weights - weights.mean(0)
        root = (centred / noise[:, None]).flatten(1).T / max(len(tasks) - 1, 1) ** 0.5
        if root.shape[1] > root.shape[0]:
            values, vectors = eigen(root @ root.T)
            root = vectors * values.sqrt()
        return cls(weights.mean(0), noise, root.unflatten(0, (2, -1)), spread), centred

    def update(self, rows: Transitions, actions: Discrete) -> tuple[Tensor, float]:
        """A target's offset `[2, p]` from the mean, given its encoded transitions.

        Also returns the share of that offset, where it stands well above the noise, that no mix
        of the sources accounts for.
        """
        design = transition_features(rows, actions)
        compressed, size = Rows(design), design.shape[1]
        residuals = (outcomes_of(rows) - design @ self.mean.T) / self.noise
        targets = compressed.project(residuals).T.reshape(-1, 1)
        root = self.directions.flatten(0, 1)
        plain = _components(Features(rows.observations, actions))

        def novel(both: Tensor) -> Tensor:
            halves = zip(self.spread, both.split(size, dim=1), strict=True)
            return torch.cat([_sum(spread, plain)(half) for spread, half in halves], dim=1)

        width = rows.observations.shape[-1]
        blocks = root.unflatten(0, (-1, width))
        pattern = torch.einsum("ikr,jkr->ij", blocks, blocks) / width

        def elsewhere(both: Tensor) -> Tensor:
            """What goes together in some states, such as a goal's pay and its ending, in any."""
            return torch.matmul(pattern, both.unflatten(1, (-1, width))).flatten(1)

        both = torch.block_diag(compressed.matrix, compressed.matrix)
        model = Mixture(both, [lambda x: x @ root @ root.T, elsewhere, novel])
        energy = residuals.square().sum()[None]
        weights = climb(
            lambda w: model.cost(w, targets, energy, 2 * len(rows), 10.0),
            [1.0, _NOVELTY, _NOVELTY],
            1.0,
        )
        unexplained = model.inverse([1.0, 0.0, 0.0]) @ targets
        novelty = float(unexplained.square().sum() / (targets.square().sum() + 200 * len(targets)))
        return (model.gain(weights) @ targets).view(2, size) * self.noise[:, None], novelty


def _components(features: Features) -> list[Component]:
    dim, shared = features.dim, on_all_actions(features.num_blocks)
    pad = torch.nn.functional.pad
    return [
        lambda z: pad(shared(z[:, :dim]), (0, features.width)),
        lambda z: pad(z[:, :dim], (0, features.width)),
        lambda z: pad(z[:, dim:], (dim, 0)),
    ]


def _sum(weights: Tensor, components: Sequence[Component]) -> Component:
    return lambda rows: torch.tensordot(
        weights, torch.stack([part(rows) for part in components]), 1
    )


def _likeliest_spread(
    designs: Sequence[Tensor], residuals: Sequence[Tensor], components: Sequence[Component]
) -> Tensor:
    """The components' weights `[2, 3]` under which some tasks' residuals `[M, 2]` are likeliest."""
    tasks = [(Rows(design), errors) for design, errors in zip(designs, residuals, strict=True)]
    models = [Mixture(rows.matrix, components) for rows, _ in tasks]
    unit = 1 / float(torch.cat(list(designs)).square().sum(1).mean().clamp(min=1e-30))
    spread = []
    for output in range(2):
        floor = _NOISE_FLOOR**2
        evidence = [
            (
                rows.project(e[:, output, None]),
                (e[:, output].square() + floor).sum()[None],
                rows.count,
            )
            for rows, e in tasks
        ]

        def cost(
            weights: Sequence[float], evidence: list[tuple[Tensor, Tensor, int]] = evidence
        ) -> float:
            return sum(m.cost(weights, *e, 0.0) for m, e in zip(models, evidence, strict=True))

        spread.append(climb(cost, [unit] * 3, 0.1))
    return designs[0].new_tensor(spread)
