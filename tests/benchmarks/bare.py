"""What the `Gradient` fitter does, as a loop in plain PyTorch with no options and no guards."""

import copy
import math

import torch


def fit(network, pairs, labels, held, steps, checks, batch_size, num_actions):
    """Train a copy of `network`, and solve for the heads of its best weights.

    Args:
        pairs: M observations with their tasks and actions.
        labels: `[M, K]`, of unit spread.
        held: `[M]`, true for the held-out rows.

    Returns:
        The network, its heads `[T·A, k, K]` and its held-out loss.
    """
    network, targets = copy.deepcopy(network), labels.float()
    observations, cells = pairs.observations, pairs.tasks * num_actions + pairs.actions
    rows, judged = (~held).nonzero()[:, 0], held.nonzero()[:, 0]
    members = _members(cells, rows, pairs.num_tasks * num_actions)

    @torch.no_grad()
    def check():
        outputs = torch.cat([network.eval()(chunk) for chunk in observations.split(4096)])
        heads, tame = _solve(outputs, labels, members, num_actions)
        errors = (outputs[judged, None] @ heads[cells[judged]])[:, 0] - targets[judged]
        return float(errors.square().mean()), copy.deepcopy(network.state_dict()), outputs, tame

    *best, heads = check()
    optimizer = torch.optim.AdamW(network.parameters(), 0.003, weight_decay=0.01, fused=True)
    for stretch in torch.arange(steps).tensor_split(checks):
        network.train()
        batches = rows[torch.randint(len(rows), (len(stretch), batch_size))]
        for step, index in zip(stretch.tolist(), batches, strict=True):
            share = min((step + 1) / (0.03 * steps), 1.0) * (1 + math.cos(math.pi * step / steps))
            optimizer.param_groups[0]["lr"] = 0.003 * share / 2
            outputs = network(observations.index_select(0, index))
            predictions = (outputs[:, None] @ heads.index_select(0, cells[index]))[:, 0]
            loss = torch.nn.functional.mse_loss(predictions, targets.index_select(0, index))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        *latest, heads = check()
        best = min(best, latest, key=lambda each: each[0])

    held_out, weights, outputs = best
    network.load_state_dict(weights)
    members = _members(cells, torch.arange(len(cells)), len(members))
    return network, _solve(outputs, labels, members, num_actions)[0], held_out


def _members(cells, rows, num_cells):
    """Those of `rows` that belong to each task and action."""
    sizes = torch.bincount(cells[rows], minlength=num_cells)
    return rows[cells[rows].argsort()].split(sizes.tolist())


def _solve(outputs, labels, members, num_actions):
    """Each cell's ridge heads, and the same without the features' weak directions, for training."""
    parts = [(outputs[rows].double(), labels[rows]) for rows in members]
    grams = torch.stack([x.T @ x for x, _ in parts])
    moments = torch.stack([x.T @ y for x, y in parts])
    moment, identity = grams.sum(0) / len(outputs), torch.eye(outputs.shape[1])
    mean = moment.diagonal().mean() * identity
    ridge = 30 * (moment + 0.01 * mean)
    # Each task's heads are shrunk toward those of all tasks together.
    grams, moments = (each.unflatten(0, (-1, num_actions)) for each in (grams, moments))
    common = torch.linalg.solve(grams.sum(0) + ridge, moments.sum(0))
    heads = (common + torch.linalg.solve(grams + ridge, moments - grams @ common)).flatten(0, 1)
    return heads.float(), (torch.linalg.solve(moment + 0.1 * mean, moment) @ heads).float()
