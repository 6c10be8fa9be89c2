"""Joint gradient training of any module with the T heads."""

import copy
import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from mtrl.core import ranks
from mtrl.core.batches import Labels
from mtrl.core.errors import (
    DivergenceError,
    InputError,
    check_choice,
    check_flag,
    check_float,
    check_int,
)
from mtrl.core.features import FeatureMap, set_training
from mtrl.core.protocols import Fit
from mtrl.core.seeding import seeded_globally
from mtrl.fitters.conditioning import normalize_features
from mtrl.fitters.heads import HeadSolver, label_scales
from mtrl.fitters.holdout import Split, select_directions
from mtrl.fitters.losses import Batch, SquaredError, checked_terms
from mtrl.fitters.optimizer import SCHEDULES, build_optimizer, export_state, import_state
from mtrl.fitters.validation import Snapshot, Validator

# A loss this many times that of predicting zero has diverged.
_DIVERGED = 1e6


class Gradient:
    """Trains a copy of the previous module, so each level or sweep starts from the last.

    Parameters that need no gradient stay as they are, and so do the buffers of their modules.

    Args:
        steps: The most optimiser steps in one fit.
        epochs: The most passes over the data in one fit, which ends small fits sooner.
        batch_size: Rows in one step.
        optimizer: The `name` of a class in `torch.optim`, and its keyword arguments.
        schedule: "cosine", "linear" or "constant", over one fit, after a short warm-up.
        holdout: The share of rows that validate the fit and are not trained on.
        checks: How often in one fit the held-out loss is taken. The best weights are kept.
        patience: Stop after this many checks that improve on no earlier check of the same fit.
        closed_form_heads: Solve for the heads at each check and hold them in between. Otherwise
            the optimiser trains them too.
        loss: See `SquaredError`. Its own parameters are trained as well.
        auto_dim: Keep only the output directions that lower the held-out loss.
    """

    shards = True

    def __init__(
        self,
        *,
        steps: int = 1500,
        epochs: int = 100,
        batch_size: int = 256,
        optimizer: Mapping[str, Any] | None = None,
        schedule: str = "cosine",
        holdout: float = 0.1,
        checks: int = 5,
        patience: int = 4,
        closed_form_heads: bool = True,
        loss: nn.Module | None = None,
        auto_dim: bool = False,
    ) -> None:
        self.steps = check_int("fitter.steps", steps)
        self.epochs = check_int("fitter.epochs", epochs)
        self.batch_size = check_int("fitter.batch_size", batch_size, 2, 1_000_000)
        self.optimizer = dict(optimizer or {"name": "AdamW", "lr": 0.003, "weight_decay": 0.01})
        if optimizer:  # The default needs no check, and a first optimiser takes seconds to import.
            build_optimizer(self.optimizer, [nn.Parameter(torch.zeros(2, 2))])
        self.schedule = SCHEDULES[check_choice("fitter.schedule", schedule, SCHEDULES)]
        self.holdout = check_float("fitter.holdout", holdout, maximum=0.9)
        self.checks = check_int("fitter.checks", checks)
        self.patience = check_int("fitter.patience", patience)
        self.closed_form_heads = check_flag("fitter.closed_form_heads", closed_form_heads)
        self.loss = SquaredError() if loss is None else loss
        if not isinstance(self.loss, nn.Module):
            raise InputError(f"fitter.loss is {loss!r}; it must be a torch.nn.Module.")
        self.auto_dim = check_flag("auto_dim", auto_dim)

    def check(self, features: FeatureMap, num_tasks: int) -> None:
        if not any(parameter.requires_grad for parameter in features.module.parameters()):
            raise InputError(
                f"fitter=gradient, but {type(features.module).__name__} has no parameter to train. "
                "Use fitter=frozen."
            )

    def __call__(self, labels: Labels, previous: Fit, seed: int) -> Fit:
        pairs = labels.pairs
        scales = label_scales(labels.values)
        labels = replace(labels, values=labels.values / scales)
        split = Split.of(pairs, self.holdout)
        features = replace(
            previous.features, module=copy.deepcopy(previous.features.module), mix=None
        )
        with seeded_globally(seed):
            best, losses, state = self._train(features, labels, split, previous.state)

        outputs = best.outputs
        mix = select_directions(outputs, pairs, labels.values, split) if self.auto_dim else None
        features = normalize_features(features, outputs.chosen(pairs.actions), mix)
        # A network's conditioning is only a product, which saves a pass through it.
        outputs = (
            features(pairs.observations)
            if features.mix is None
            else replace(outputs, values=outputs.values @ features.mix)
        )
        heads = HeadSolver(outputs, pairs).solve(labels.values, None)
        return Fit(features, heads * scales, losses, state)

    def _train(
        self, features: FeatureMap, labels: Labels, split: Split, state: dict[str, Tensor]
    ) -> tuple[Snapshot, dict[str, float], dict[str, Tensor]]:
        """Train `features.module` in place, and leave it at its best check."""
        network = features.module
        loss = copy.deepcopy(self.loss).to(labels.values.device)
        if state:
            loss.load_state_dict({k[5:]: v for k, v in state.items() if k.startswith("loss/")})
        validate = Validator(features, labels, split)
        best = validate()
        heads = nn.Parameter(best.heads.clone(), requires_grad=not self.closed_form_heads)
        parameters = [p for p in (*network.parameters(), *loss.parameters()) if p.requires_grad]
        optimizer = build_optimizer(self.optimizer, [*parameters, heads])
        import_state(optimizer, state)

        rows = split.train.nonzero()[:, 0]
        count = ranks.count(len(rows))
        size = min(self.batch_size, max(count, 2))
        steps = min(self.steps, self.epochs * -(-count // size))
        # A shard draws the same part of each batch as it has of the rows.
        part = len(rows) / count
        size = max(round(size * len(rows) / count), 2)
        max_loss = _DIVERGED * (1 + float(ranks.average(labels.values.square().mean(), len(rows))))
        columns = _columns(labels)
        history = []
        for interval in torch.arange(steps).tensor_split(min(self.checks, steps)):
            set_training(network)
            picks = rows[torch.randint(len(rows), (len(interval), size)).to(rows.device)]
            totals: dict[str, Tensor] = {}
            for step, index in zip(interval.tolist(), picks, strict=True):
                share = min((step + 1) / (0.03 * steps), 1.0) * self.schedule(step / steps)
                optimizer.param_groups[0]["lr"] = self.optimizer["lr"] * share
                batch = Batch(columns, index, features.num_actions, features.inputs)
                cells = validate.cells.index_select(0, index)
                named = checked_terms(loss(network, heads.index_select(0, cells), batch))
                optimizer.zero_grad()
                functools.reduce(torch.add, named.values()).backward()
                if ranks.shard():
                    ranks.reduce([p.grad for p in parameters if p.grad is not None], part)
                optimizer.step()
                totals = {name: term.detach() + totals.get(name, 0) for name, term in named.items()}
            terms = {n: float(ranks.total(part * x)) / len(interval) for n, x in totals.items()}
            if not abs(sum(terms.values())) < max_loss:
                raise DivergenceError(f"the loss reached {sum(terms.values()):.3g}")
            if ranks.shard():
                buffers = (*network.buffers(), *loss.buffers())
                ranks.reduce([each for each in buffers if each.is_floating_point()], part)
            check = validate()
            if self.closed_form_heads:
                heads.copy_(check.heads)
            best = check if check.held_out < best.held_out else best
            # Patience ignores the starting weights, which a fit may only beat as its rate falls.
            history.append(check.held_out)
            if len(history) - 1 - history.index(min(history)) == self.patience:
                break

        network.load_state_dict(best.weights)
        network.zero_grad()
        kept = {f"loss/{name}": value for name, value in loss.state_dict().items()}
        losses = {**terms, "train": best.train, "held_out": best.held_out}
        return best, losses, export_state(optimizer, len(parameters)) | kept


def _columns(labels: Labels) -> dict[str, Tensor]:
    """What each `Batch` is cut from."""
    pairs = labels.pairs
    columns = {
        "observations": pairs.observations,
        "actions": pairs.actions,
        "tasks": pairs.tasks % (pairs.num_tasks // labels.stages) + (ranks.shard() or [0])[0],
        "levels": labels.levels.to(pairs.tasks.device).expand_as(labels.values),
        "labels": labels.values.float(),
        "weights": (pairs.weights / pairs.weights.mean()).float(),
    }
    if (rows := labels.transitions) is not None:
        columns["rewards"] = rows.rewards.float()
        columns["next_observations"] = rows.next_observations
        columns["terminated"] = rows.terminated
    return columns
