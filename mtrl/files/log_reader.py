"""Read logged transitions from any table."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mtrl.core.errors import InputError, check_choice, check_flag
from mtrl.files import ends, legality, ordering, ranges, values
from mtrl.files.action_labels import check_declared, with_labels
from mtrl.files.action_numbers import grid_actions, has_fractions, numeric_columns, with_box
from mtrl.files.cells import Block, Cells
from mtrl.files.columns import ROLES, Columns
from mtrl.files.layout import Layout
from mtrl.files.log import Log
from mtrl.files.names import listing, lookalikes
from mtrl.files.propensities import check_against_actions
from mtrl.files.schema import Schema
from mtrl.files.steps import StepReader, episode_columns

# Wider observations, such as images, are read as float32 at once.
_EXACT_WIDTH = 1000
# The roles of which any shows where episodes end.
_DIVIDING = {"episode", "level", "terminated", "truncated"}


def read_log(
    path: Any,
    *,
    columns: Mapping[str, Any] | None = None,
    num_actions: int | Sequence[str] | None = None,
    episode_end: str | None = None,
    layout: Layout | None = None,
    action_bounds: Sequence[Any] | None = None,
    missing: Sequence[float] | None = None,
    unconfounded: bool = False,
) -> Log:
    """Read transitions, as docs/file-formats.md describes them.

    Args:
        path: A file, a folder, a pattern, a list of those, or a data frame.
        columns: The user's name for any of `task`, `episode`, `level`, `time`, `action`, `reward`,
            `propensity`, `terminated` and `truncated`, and lists for `obs`, `next_obs`, `legal`,
            `categorical`, `descriptor` and `ignore`. A list for `action` has the columns of a
            continuous one.
        num_actions: How many actions there are, or all their names, if the file lacks some.
        episode_end: What the end of an episode is where no flag is set: `terminal` or `cutoff`.
        layout: A layout that the file must follow. Categories and actions outside it are refused.
        action_bounds: `[low, high]` of continuous actions. By default it is their range.
        missing: Codes for a missing value, or `[]` for none. By default those of the `layout`.
        unconfounded: Your word that the actions depended on the logged observations alone. Without
            it or propensities, a verdict is `unsure`.
    """
    check_flag("env.unconfounded", unconfounded)
    declared = check_declared(num_actions)
    if episode_end is not None:
        check_choice("env.episode_end", episode_end, ("terminal", "cutoff"))
    schema = Schema(path, Columns.parse(columns), layout)
    numeric, following = numeric_columns(schema, action_bounds is not None), schema.next_sources()
    if numeric and declared is not None:
        raise InputError(
            f"env.num_actions is set, but the actions of {schema.table.path} are continuous."
        )
    roles = _roles(schema, bool(numeric), following is None)
    single = episode_end == "terminal" and following is None and not _DIVIDING & roles.keys()
    if not single:
        ends.check_known(schema, roles, following is None, episode_end)

    cells = _read_cells(schema, roles, following, numeric)
    undecided = not (
        numeric or declared or schema.layout or schema.columns.is_categorical(roles["action"])
    )
    if undecided and has_fractions(cells, roles["action"]):
        numeric = [roles.pop("action")]
        cells = _read_cells(schema, roles, following, numeric)
    fields = values.with_vocabularies(schema, cells, following)
    reader = StepReader(schema, roles, fields, following, episode_end, single)
    reading = reader.read(cells)
    cells, steps, episodic = reading.cells, reading.steps, reading.episodic
    before, after, episodes = steps.before, steps.after, steps.episodes

    layout = schema.layout or Layout(tuple(fields), 1, roles=tuple(schema.columns.roles.items()))
    actions: np.ndarray | None
    if numeric and layout.action_grid:
        actions = grid_actions(layout, cells, numeric)
    elif numeric:
        (layout, remarks), actions = with_box(layout, cells, numeric, action_bounds), None
        schema.notes += remarks
    else:
        layout, actions = with_labels(layout, schema, cells, roles["action"], declared)
    layout = ranges.with_missing(legality.with_legal(layout, schema), missing)

    owners = values.owners(fields, schema.sources)
    ranges.refuse_codes(cells, layout, before, owners, roles["reward"])
    legality.check_flags(cells, layout, before, actions)
    if following is not None:
        ranges.refuse_codes(cells, layout, after, values.owners(fields, following), roles["reward"])
        own = [f for f, a, b in zip(fields, schema.sources, following, strict=True) if a == b]
        lacking = [layout.places[c] for f in own if f in schema.flags for c in f.columns]
        states = [np.delete(each, lacking, 1) if lacking else each for each in (before, after)]
        timed = reading.clock is not None and "episode" in roles
        if episodic and not timed and not ordering.is_chained(cells, episodes, *states):
            schema.notes.append(ordering.unchained(cells))
            episodic = False
        if lacking:
            unknown = legality.fill_next_flags(
                before, after, lacking, episodes if episodic else None
            )
            if count := int((unknown & ~steps.terminated).sum()):
                schema.notes.append(
                    f"{schema.table.path}: after {count:,} rows it is unknown which actions were "
                    "legal, so planning takes all to be. Columns such as next_legal_0 can say."
                )

    tasks, task_names = values.tasks(cells, roles.get("task"))
    described = schema.descriptor_columns()
    chances = _propensities(schema, cells, roles.get("propensity"), actions, before, layout)
    filled = [*roles, *(["legal", "propensity"] if layout.box else ["legal"] * bool(layout.legal))]
    notes = [*schema.notes, *schema.leftovers(filled)]
    if layout.box and schema.is_named("propensity"):
        notes.append("env.columns.propensity is not used, as the actions are continuous.")
    unknown_notes, merged = values.unknown_categories(cells, fields, schema.sources)
    notes += [*unknown_notes, *ranges.remarks(cells, layout, before, owners, roles["reward"])]
    vocabularies = [
        task_names,
        () if numeric else layout.action_names,
        *(f.categories for f in fields),
    ]
    for alike in filter(None, map(lookalikes, vocabularies)):
        notes.append(
            f"{schema.table.path}: {listing(alike)} look alike, but are kept apart. Are they typos?"
        )
    dtype = before.dtype if ranges.needs_float64(before, layout) else np.float32
    log = Log(
        tasks=tasks,
        task_names=task_names,
        observations=before.astype(dtype, copy=False).reshape(-1, *layout.observation_shape),
        actions=cells.numbers["action"] if actions is None else layout.env_action(actions),
        rewards=ranges.filled_rewards(cells, layout, roles["reward"], actions),
        next_observations=after.astype(dtype, copy=False).reshape(-1, *layout.observation_shape),
        terminated=steps.terminated,
        truncated=steps.truncated,
        layout=layout,
        episodes=episodes.numbers if episodic else None,
        levels=values.levels(cells, roles["level"]) if "level" in roles else None,
        notes=notes,
        propensities=chances,
        times=reading.times if reading.clock == roles.get("time") else None,
        unconfounded=unconfounded,
        merges_categories=merged,
        has_task_column="task" in roles,
        descriptors=values.descriptors(cells, described, tasks) if described else None,
    )
    return ends.without_loose_ends(schema, log, episodes, reading.loose)


def _propensities(
    schema: Schema,
    cells: Cells,
    column: str | None,
    actions: np.ndarray | None,
    observations: np.ndarray,
    layout: Layout,
) -> np.ndarray | None:
    """Those `[M]` of the `actions`. A faulty column is refused if the user named it."""
    if column is None or actions is None:
        return None
    try:
        chances = values.propensities(cells, column)
        path = str(schema.table.path)
        schema.notes += check_against_actions(path, column, chances, actions, observations, layout)
    except InputError as error:
        if schema.is_named("propensity"):
            raise
        schema.notes.append(f"{error} So that column is not used.")
        return None
    return chances


def _roles(schema: Schema, numeric: bool, derive: bool) -> dict[str, str]:
    """The column of each role that the file has, and that has a use."""
    roles: dict[str, str] = {}
    continuous = numeric and not (schema.layout and schema.layout.action_grid)
    for role in ROLES:
        if (numeric and role == "action") or (continuous and role == "propensity"):
            continue
        if role == "time" and not schema.is_named(role):
            # Rows that belong to no episode need no order, and levels give one already.
            ordered = "episode" in roles or (derive and {"terminated", "truncated"} & {*roles})
            if "level" in roles or not ordered:
                continue
        if column := schema.role(role, required=role in ("action", "reward")):
            roles[role] = column
    return roles


def _read_cells(
    schema: Schema,
    roles: Mapping[str, str],
    following: values.Sources | None,
    actions: Sequence[str],
) -> Cells:
    blocks = {r: Block([roles[r]], np.float64) for r in ("reward", "propensity") if r in roles}
    texts = [column for role, column in roles.items() if role not in blocks]
    texts += episode_columns(schema, roles)[1:]
    for block in blocks.values():
        schema.table.check_single(block.columns[0])
    if actions:
        blocks["action"] = Block(actions, np.float64)
    if described := schema.descriptor_columns():
        blocks["descriptor"] = Block(described, np.float64)
    exact = sum(field.width for field in schema.fields) <= _EXACT_WIDTH
    for key, sources in (("obs", schema.sources), ("next_obs", following)):
        if sources is not None:
            numeric, categorical = values.split_sources(schema, sources)
            blocks[key] = Block(numeric, np.float64 if exact else np.float32)
            texts += categorical
    return schema.table.read(blocks, texts)
