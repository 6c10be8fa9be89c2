"""How a learner meets a live target: its logs first, then the controller's episodes and its own."""

from collections.abc import Iterator, Sequence

from mtrl.access.controller import ControllerActor
from mtrl.access.episodic import LiveTasks
from mtrl.access.interaction import Learns, Snapshot
from mtrl.core.belief import ActingBelief
from mtrl.core.experience import Actor, steps_in
from mtrl.core.seeding import derive_seed


def play_target(
    targets: LiveTasks, task: int, learner: Learns, stops: Sequence[int]
) -> Iterator[Snapshot]:
    """A snapshot after each of `stops` episodes of one `task`."""
    index, logged = targets.indices[task], targets.logged([task])
    shown = [] if logged is None else steps_in(logged, last=~logged.continued)
    learner = learner.described(targets.descriptor(task)).after(sum(step.last for step in shown))
    belief: ActingBelief = learner.belief(derive_seed(targets.seed, "agent", index))
    for step in shown:
        belief.observe(step, shown=True)
    teacher, returns = targets.teacher, list[float]()
    handover = learner.handover if teacher else None

    def actor() -> Actor:
        if teacher and handover and handover.acting(returns) == "controller":
            return ControllerActor(teacher.controller, targets.envs, index, pupil=belief)
        return belief

    for value in targets.returns(task, actor, stops[-1]):
        returns.append(value)
        if len(returns) in stops:
            yield Snapshot(belief, len(returns), returns=[*returns], handover=handover)
    if len(returns) < stops[-1]:
        yield Snapshot(belief, len(returns), returns=returns, handover=handover)
