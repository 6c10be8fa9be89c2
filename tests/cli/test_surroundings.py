"""Terminals, file systems, containers and devices that are not the developer's."""

import errno
import fcntl
from pathlib import Path

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing import data_provider, plugin_event_multiplexer
from tensorboard.context import RequestContext
from tensorboard.plugins.base_plugin import TBContext
from tensorboard.plugins.hparams import backend_context

import mtrl
from mtrl.core.devices import device_of
from mtrl.core.memory import memory_limit
from mtrl.runs.folder import claim
from tests.fixtures.commands import MDP, MLP, call, refusal, succeed, train
from tests.fixtures.events import scalars

ESCAPE = "\x1b]0;title\x07\x1b[2J"


def test_escape_codes_in_a_tasks_name_reach_no_terminal():
    rows = [f"{task},{i % 3},0,1,{i % 2},0" for task in ("old", ESCAPE) for i in range(9)]
    rows += [
        f"{task},{i % 2},1,{len(task)},{i % 3},0" for task in ("old", ESCAPE) for i in range(9)
    ]
    # A file that is largely control characters is not taken for text.
    lines = ["task,obs_0,action,reward,next_obs_0,terminated,remark"]
    Path("log.csv").write_text("\n".join([*lines, *(f"{row},{'word ' * 40}" for row in rows)]))
    Path("old.csv").write_text(
        Path("log.csv").read_text().replace(",1,", ",0,").replace(",2,", ",1,")
    )
    command = "env=logged env.source=old.csv env.target=log.csv env.horizon=1 env.num_actions=2"
    done = call(f"{command} representation=linear hydra.run.dir=run")
    shown = done.out + done.err + succeed("report run --metric queries") + refusal(f"seed={ESCAPE}")
    assert done.code == 0
    assert "\\x1b" in done.out
    assert not {"\x1b", "\x07"} & set(shown)


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
@pytest.mark.slow
def test_a_folder_is_locked_on_a_file_system_without_flock(number, monkeypatch):
    def unsupported(*arguments):
        raise OSError(number, "unsupported")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    with (
        claim(Path("run")),
        pytest.raises(mtrl.InputError, match="Another run"),
        claim(Path("run")),
    ):
        pass
    with claim(Path("run")):
        pass


@pytest.mark.parametrize(
    ("entry", "limited"),
    [
        ("0::/slurm/job/step", "slurm/job/memory.max"),
        ("4:memory:/docker/abc", "memory/memory.limit_in_bytes"),
    ],
)
def test_the_memory_limit_is_that_of_the_cgroup(entry, limited, tmp_path):
    files = {
        "proc/self/cgroup": f"9:name=systemd:/\n{entry}\n",
        f"sys/fs/cgroup/{limited}": "12345",
    }
    for name, text in (files | {"sys/fs/cgroup/slurm/job/step/memory.max": "max\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory_limit(tmp_path) == 12345


def test_a_device_that_cannot_be_used_is_refused_with_its_reason():
    assert "no float64" in refusal("device=mps")
    with pytest.raises(mtrl.InputError, match="'cuda:99', which this machine lacks"):
        mtrl.load("anywhere", device="cuda:99")
    with pytest.raises(mtrl.InputError, match="'cuda:99', which this machine lacks"):
        mtrl.load("anywhere", device=99)


@pytest.mark.parametrize("name", ["cpu", "cpu:0", torch.device("cpu"), torch.device("cpu", 1)])
def test_every_name_that_torch_has_for_the_cpu_is_taken(name):
    assert device_of(name) == torch.device("cpu")


def test_what_a_notebook_prints_is_short_and_features_take_arrays():
    train(MDP, "run")
    run = mtrl.load("run")
    knowledge, seen = run.knowledge, np.eye(*run.layout.observation_shape)
    priors = [*knowledge.priors.values(), knowledge.priors["linear"].stages[1]]
    for value in (run, knowledge, knowledge.sources[0], knowledge.features[0], *priors):
        assert len(repr(value)) < 600
    features = knowledge.features[0]
    assert torch.equal(features(seen).values, features(torch.tensor(seen).float()).values)
    assert mtrl.__getattr__("evaluation").coverage
    assert not hasattr(mtrl, "evaluations")


@pytest.mark.slow
def test_tensorboard_gives_each_method_a_run_and_keeps_every_column_of_a_sweep():
    train(MDP, "sweep/0")
    train(MLP, "sweep/1")
    for method in ("learned", "scratch"):
        own = scalars(f"sweep/0/tensorboard/{method}")
        assert own["gap/by_queries"] == scalars("sweep/0")[f"gap/by_queries/{method}"]
    runs = plugin_event_multiplexer.EventMultiplexer().AddRunsFromDirectory("sweep").Reload()
    provider = data_provider.MultiplexerDataProvider(runs, "sweep")
    context, request = backend_context.Context(TBContext(data_provider=provider)), RequestContext()
    experiment = context.experiment_from_metadata(
        request,
        "",
        True,
        context.hparams_metadata(request, ""),
        context.hparams_from_data_provider(request, "", None),
    )
    columns = {each.name for each in experiment.hparam_infos}
    assert {"fitter.iterations", "fitter.steps"} <= columns
    assert "gap/final_normalized_gap/learned" in [m.name.tag for m in experiment.metric_infos]
