import csv
import subprocess
import sys

import numpy as np
import pytest

from mtrl.cli.report import main
from mtrl.core.errors import InputError
from mtrl.report import Curve, draw_curves, new_figure, read_runs, summarize, write_report
from mtrl.report.curves import curves_figure
from mtrl.report.style import label_axes, pixels_of

GAPS = {("learned", 10): [0.5], ("learned", 20): [0.0], ("zero_shot", 0): [0.9]}


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
def test_the_command_writes_the_same_report_each_time(write_run, tmp_path, capsys):
    for seed in range(3):
        write_run(f"sweep/{seed}", seed, GAPS | {("scratch", 20): [seed]})
    write_run("sweep/broken", status="failed", error="No memory")
    main([str(tmp_path / "sweep")])
    printed, out = capsys.readouterr().out, tmp_path / "sweep" / "report"
    for text in ("0.500 [0.500, 0.500]", "learned - scratch", "not reached", "broken: No memory"):
        assert text in printed
    assert [row["mean"] for row in read_csv(out / "summary.csv")] == ["0.5", "0", "1", "0.9"]
    assert read_csv(out / "differences.csv")[0]["mean"] == "-1"
    costs = [(row["status"], row["queries"]) for row in read_csv(out / "queries_to_gap.csv")]
    assert costs == [("reached", "200"), ("not reached", ""), ("not reached", "")]
    assert [row["status"] for row in read_csv(out / "problems.csv")] == ["failed"]
    assert (out / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert b"/Type3" not in (out / "curves.pdf").read_bytes()

    folders = [str(tmp_path / "sweep" / name) for name in ("broken", "2", "1", "0")]
    main([*folders, "--out", str(tmp_path / "again")])
    for path in out.iterdir():
        assert path.read_bytes() == (tmp_path / "again" / path.name).read_bytes(), path.name


def test_names_stay_text(write_run, tmp_path, capsys):
    labels = ["=1+1", r"_a $\nonsense{$ [/bold] :smile:"]
    for index, label in enumerate(labels):
        write_run(str(index), config={"label": label})
    write_run("2", status="failed", error="\x1b[2J")
    write_report([tmp_path], tmp_path / "out", title=labels[1])
    printed = capsys.readouterr().out
    assert labels[1] in printed
    assert r"\x1b[2J" in printed
    assert [row["group"] for row in read_csv(tmp_path / "out/summary.csv")] == ["'=1+1", labels[1]]
    (axes,) = curves_figure(summarize(read_runs(tmp_path)[0]), "queries", None).axes
    assert [text.get_text() for text in axes.get_legend().get_texts()] == labels


def test_it_says_why_there_is_no_interval(write_run, tmp_path, capsys):
    for seed in range(2):
        write_run(str(seed), seed, pretrained={"id": "a", "config": {}})
    write_report([tmp_path], tmp_path / "out", metric="value", x="budget")
    assert "all seeds share one pretrained run" in capsys.readouterr().out
    (row,) = read_csv(tmp_path / "out/summary.csv")
    assert (row["mean"], row["mean_low"], row["seeds"], row["clusters"]) == ("7", "", "2", "1")


def test_with_no_finished_run_the_problems_are_still_listed(write_run, tmp_path, capsys):
    write_run("a", status="running")
    with pytest.raises(InputError, match="no finished run"):
        main([str(tmp_path)])
    assert "unfinished" in capsys.readouterr().out
    assert not (tmp_path / "report").exists()


@pytest.mark.parametrize(
    ("option", "message"),
    [("--gap=-1", "gap is -1"), ("--metric=x", "metric is 'x'"), ("--out=run.json", "written")],
)
def test_mistakes_are_refused(write_run, monkeypatch, option, message):
    monkeypatch.chdir(write_run("a"))
    with pytest.raises(InputError, match=message):
        main([".", option])


def test_curves_are_sorted_and_a_free_method_is_a_level_line():
    _, (axes,) = new_figure()
    curves = [Curve("a", [100, 10], [0, 0.5], [0, 0.4], [0, 0.6]), Curve("b", [0], [0.9])]
    draw_curves(axes, curves, log_y=True)
    np.testing.assert_array_equal(axes.lines[0].get_xydata(), [[10, 0.5], [100, 0]])
    assert list(axes.lines[-1].get_ydata()) == [0.9, 0.9]
    assert axes.get_xscale() == "log"
    assert axes.get_ylim()[0] <= 0 < 0.9 < axes.get_ylim()[1]


def test_many_curves_get_a_panel_for_each_method_on_one_scale(write_run, tmp_path):
    for index in range(5):
        write_run(str(index), gaps=GAPS, config={"label": f"g{index}"})
    first, second = curves_figure(summarize(read_runs(tmp_path)[0]), "queries", None).axes
    assert (first.get_title(), second.get_title()) == ("learned", "zero_shot")
    assert len(first.get_legend().get_texts()) == 5
    assert first.get_yscale() == second.get_yscale() == "symlog"
    assert first.get_ylim()[0] <= 0 < 0.9 < first.get_ylim()[1]


@pytest.mark.filterwarnings("error")  # Matplotlib warns of each letter that no font has.
def test_a_letter_that_the_default_font_lacks_comes_from_another():
    figure, (axes,) = new_figure()
    label_axes(axes, title="𝒜 κ Zürich \x1b")
    pixels_of(figure)
    assert axes.get_title() == "𝒜 κ Zürich \\x1b"


@pytest.mark.slow
def test_reporting_loads_neither_torch_nor_hydra_nor_pyplot():
    code = (
        "import sys, mtrl.report; print({'torch', 'hydra', 'matplotlib.pyplot'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
