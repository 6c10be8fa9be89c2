import json
from pathlib import Path

import pytest

from mtrl.core.errors import InputError
from mtrl.report import read_runs, summarize
from mtrl.report.settings import experiment_of
from mtrl.runs.folder import FORMAT


def groups(folder):
    runs, problems = read_runs([folder])
    assert not problems
    return {point.group: point.seeds for point in summarize(runs)}


def pretrained(identity, seed=0, samples=100):
    return {"id": identity, "config": {"seed": seed, "source": {"samples": samples}}}


def test_what_is_not_a_setting_splits_no_group(write_run, tmp_path):
    for seed in range(2):
        config = dict.fromkeys(("device", "resume", "dry_run", "trust", "baselines"), seed)
        config |= {"transfer": {"queries": [seed], "samples": seed}, "target": {"journal": seed}}
        config["source"] = {"samples": [100_000, 1e5][seed]}
        write_run(f"sweep/{seed}", seed, config=config, choices={"experiment": [None, "x"][seed]})
    assert groups(tmp_path) == {"all runs": 2}


def test_names_show_a_choice_but_not_the_keys_that_follow_from_it(write_run, tmp_path):
    for index, (choice, sampler) in enumerate(
        [
            ("balanced", {"_target_": "Basis", "name": "balanced"}),
            ("variance", {"_target_": "Variance", "pool": 100}),
            ("variance", {"_target_": "Variance", "pool": 20}),
        ]
    ):
        write_run(str(index), config={"sampler": sampler}, choices={"sampler": choice, "env": "a"})
    assert list(groups(tmp_path)) == [
        "sampler=balanced",
        "sampler=variance, sampler.pool=20",
        "sampler=variance, sampler.pool=100",
    ]


def test_a_run_from_before_the_choice_of_a_model_counts_as_auto(write_run, tmp_path):
    write_run("earlier", 0, choices={"env": "a"})
    for seed, name in enumerate(["auto", "neural"], 1):
        write_run(name, seed, config={"model": {"name": name}}, choices={"env": "a", "model": name})
    assert groups(tmp_path) == {"model=auto": 2, "model=neural": 1}


def test_a_label_names_a_group_but_never_merges_different_settings(write_run, tmp_path):
    for index, label in enumerate(["ours", "theirs", "theirs", None]):
        write_run(str(index), config={"label": label, "source": {"tasks": index}})
    assert list(groups(tmp_path)) == [
        "other runs",
        "ours",
        "theirs, source.tasks=1",
        "theirs, source.tasks=2",
    ]


def test_edited_code_is_kept_apart(write_run, tmp_path):
    for seed, digest in enumerate(["aaaaaa1", "aaaaaa1", "bbbbbb1", "bbbbbb2"]):
        write_run(str(seed), seed, code={"net.Net": digest})
    expected = {"net.Net=#aaaaaa": 2, "net.Net=#bbbbbb": 1, "net.Net=#bbbbbb (2)": 1}
    assert groups(tmp_path) == expected


def test_input_files_count_by_content(write_run, tmp_path):
    for seed, (path, digest) in enumerate([("a/t.npz", "x"), ("b/t.npz", "x"), ("a/t.npz", "y")]):
        write_run(str(seed), seed, config={"env": {"path": path}}, inputs={"env.path": digest})
    assert groups(tmp_path) == {"env.path=t.npz#x": 2, "env.path=t.npz#y": 1}


def test_pretrained_runs_group_by_their_settings_not_their_path(write_run, tmp_path):
    for seed, samples in enumerate([100, 100, 900]):
        origin = pretrained(f"id{seed}", seed, samples)
        write_run(str(seed), seed, config={"pretrained": f"path{seed}"}, pretrained=origin)
    write_run("own")
    assert groups(tmp_path) == {
        "pretrained=no": 1,
        "pretrained=yes, pretrained.source.samples=100": 2,
        "pretrained=yes, pretrained.source.samples=900": 1,
    }


def test_a_folder_reached_twice_is_read_once(write_run, tmp_path):
    folder = write_run("sweep/0")
    (tmp_path / "sweep" / "loop").symlink_to(tmp_path)
    runs, problems = read_runs([folder, tmp_path, folder])
    assert ([run.folder for run in runs], problems) == ([folder], [])


def test_a_rerun_adds_only_its_new_rows_and_is_listed(write_run, tmp_path):
    write_run("a", gaps={("learned", 10): [0.5]})
    rerun = write_run("b", gaps={("learned", 10): [0.9], ("learned", 20): [0.1]})
    runs, problems = read_runs(tmp_path)
    found = [(point.budget, point.seeds, point.mean.value) for point in summarize(runs)]
    assert found == [(10, 1, 0.5), (20, 1, 0.1)]
    assert [(problem.folder, problem.status) for problem in problems] == [(rerun, "repeated")]


def test_runs_without_results_are_listed(write_run, tmp_path):
    write_run("all/a", status="failed", error="Out of\nmemory")
    write_run("all/b", status="interrupted")
    write_run("all/c", status="running")
    write_run("all/d", format=FORMAT + 1)
    for name in ("all/e/.hydra", "all/.hydra", "nothing"):
        (tmp_path / name).mkdir(parents=True)
    runs, problems = read_runs([tmp_path / "all", tmp_path / "nothing"])
    assert not runs
    assert problems[0].detail == "Out of memory"
    assert {problem.folder.name: problem.status for problem in problems} == {
        "a": "failed",
        "b": "interrupted",
        "c": "unfinished",
        "d": "newer format",
        "e": "unfinished",
        "nothing": "empty",
    }


ROW = {"method": "learned", "task": 0, "budget": 1, "queries": 1}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("run.json", None),
        ("run.json", "[]"),
        ("run.json", {"status": "finished", "config": 3}),
        ("run.json", {"status": "finished", "config": {}, "code": [1]}),
        ("run.json", {"status": "odd"}),
        ("results.json", None),
        ("results.json", '{"format": 1, "ro'),
        ("results.json", {"seed": 1, "rows": [3]}),
        ("results.json", {"seed": 1, "rows": [ROW | {"queries": None}]}),
        ("results.json", {"seed": 1, "rows": [ROW | {"method": None}]}),
        ("results.json", {"seed": 1, "rows": [ROW, ROW]}),
    ],
)
def test_a_damaged_run_is_listed_and_spoils_no_other(write_run, tmp_path, name, content):
    good, bad = write_run("good"), write_run("bad", 1)
    (bad / name).unlink()
    if content is not None:
        text = content if isinstance(content, str) else json.dumps({"format": 1} | content)
        (bad / name).write_text(text)
    runs, problems = read_runs(tmp_path)
    assert [run.folder for run in runs] == [good]
    assert [(problem.folder, problem.status) for problem in problems] == [(bad, "damaged")]


@pytest.mark.parametrize(
    ("row", "detail"),
    [
        ({"queries": -1}, "rows.0.queries: Input should be greater than or equal to 0."),
        ({"returns": [None]}, "rows.0.returns.0: Input should be a valid number."),
        ({"returns": [0.0] * 11}, "more returns than its budget allows."),
    ],
)
def test_damage_is_named_by_its_place(write_run, row, detail):
    _, (problem,) = read_runs(write_run("a", row=row))
    assert problem.detail.endswith(detail)


@pytest.mark.parametrize("version", [1, 2])
def test_the_results_of_each_format_are_read(version):
    fixtures = Path(__file__).parents[1] / "fixtures" / f"format_{version}"
    paths = list(fixtures.glob("*/results.json"))
    assert paths
    for path in paths:
        (run,), _ = read_runs(path.parent)
        stored = json.loads(path.read_text(encoding="utf-8"))["rows"]
        assert [row.metrics.get("value") for row in run.rows] == [row["value"] for row in stored]


def test_a_missing_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="typo is not a folder"):
        read_runs([tmp_path / "typo"])


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ({"env": {}}, {"env": {"target_tasks": None, "columns": {"legal": None}}}, True),
        ({}, {"rehearsal": {"tasks": 0}}, True),
        (
            {"transfer": {"episodes": 3}},
            {"transfer": {"episodes": 3}, "rehearsal": {"tasks": 0}},
            False,
        ),
    ],
)
def test_runs_are_one_experiment_unless_a_key_changes_what_they_measure(first, second, same):
    assert (experiment_of({"config": first}) == experiment_of({"config": second})) == same
