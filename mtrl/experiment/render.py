"""One episode of a stored policy, as an animation."""

from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from PIL import Image

from mtrl.access.envs import Env
from mtrl.access.episodic import LiveTasks
from mtrl.core.atomic import replacing
from mtrl.core.errors import InputError, check_int
from mtrl.core.experience import return_of
from mtrl.core.recipes import EPISODIC, foreign_code
from mtrl.evaluation.live import Greedy
from mtrl.experiment.family import build_family, split_tasks
from mtrl.runs.checkpoint import SavedRun
from mtrl.runs.folder import require_trust

# Smaller pictures are enlarged to about this many pixels on their longer side.
_SIDE = 256
# A longer episode keeps only some of its frames, and larger frames only some of their pixels.
_MOST_FRAMES, _LONGEST_SIDE = 500, 640
_DEFAULT_RATE = 15


class _Filmed(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Keeps one in `stride` of the env's renderings or, if it has none, of its observations."""

    def __init__(self, env: Env, stride: int) -> None:
        super().__init__(env)
        self.frames: list[Image.Image] = []
        self._stride = stride
        self._seen = 0
        self._renders = "rgb_array" in env.metadata.get("render_modes", ())
        shape = env.observation_space.shape or ()
        if self._renders:
            env.unwrapped.render_mode = "rgb_array"
        elif (
            env.observation_space.dtype != np.uint8 or len(shape) < 2 or shape[2:] not in ((), (3,))
        ):
            raise InputError(
                "The env has no render mode rgb_array, and its observations are no images of "
                "bytes, so there is nothing to show."
            )

    def reset(self, **options: Any) -> Any:
        return self._film(self.env.reset(**options))

    def step(self, action: Any) -> Any:
        return self._film(self.env.step(action))

    def _film(self, answer: Any) -> Any:
        if self._seen % self._stride == 0:
            pixels = self.env.unwrapped.render() if self._renders else answer[0]
            frame = Image.fromarray(np.array(pixels, np.uint8))
            zoom = max(_SIDE // max(frame.size), 1)
            frame = frame.resize(
                (zoom * frame.width, zoom * frame.height), Image.Resampling.NEAREST
            )
            frame.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
            self.frames.append(frame)
        self._seen += 1
        return answer


def render(
    run: SavedRun, position: int, method: str, seed: int, path: Path, trust: bool
) -> tuple[int, float]:
    """Write a GIF of the policy of a target, or a source. Gives the episode's steps and return."""
    config = run.config
    if config["env"].get("_target_") != EPISODIC:
        raise InputError(f"{run.folder} is no run on live envs, which alone can be rendered.")
    require_trust(foreign_code(config["env"]), run.folder, trust)
    family = build_family(config)
    sources, targets = split_tasks(config, family, learning=config["pretrained"] is None)
    indices = sources if method == "source" else targets
    if not indices:
        other = "Leave out --method" if method == "source" else "Add --method source"
        raise InputError(f"{run.folder} played no such tasks itself. {other}.")
    task = indices[check_int("--task", position, 0, len(indices) - 1)]
    levels = run.policy(position, method).levels
    stride = -(-family.horizon // _MOST_FRAMES)
    env = _Filmed(family(task), stride)
    place = (family.horizon, family.discount, seed, "render")
    bounds = family.action_bounds
    with LiveTasks(lambda _: env, [task], *place, layout=run.layout, action_bounds=bounds) as live:
        steps = live.episode(0, (0,), Greedy(levels))
    # Viewers show no frame for less than 20 ms.
    duration = max(1000 * stride / env.metadata.get("render_fps", _DEFAULT_RATE), 20)
    first, *rest = env.frames
    with replacing(path) as file:
        first.save(file, "GIF", save_all=True, append_images=rest, duration=duration, loop=0)
    return len(steps), return_of(steps, family.discount)
