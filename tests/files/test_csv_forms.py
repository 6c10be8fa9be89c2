"""CSV files as people save them give a clean file's result, or an error that names the cell."""

import csv
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mtrl.core.errors import InputError
from mtrl.files import csv_table, limits, read_log
from mtrl.files.csv_writer import write_csv

HEADER = "task,obs_0,obs_1,action,reward,next_obs_0,next_obs_1,terminated"
CLEAN = f"{HEADER}\nZürich,0.5,-1.25,0,1.5,2.375,3,0\nÅre,2.375,1200.5,1,-10,0.25,4,1\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
FORMS = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "semicolons and points": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without mark": CLEAN.encode("utf-16-be"),
    "windows": SEMICOLONS.encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "header case": CLEAN.replace(HEADER, HEADER.replace("_", " ").title()),
    "padded": CLEAN.replace(",", " , "),
    "index": "".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    "title": 'Trials, by task; "2024"\n\n' + CLEAN,
    "excel hint": "sep=;\n" + SEMICOLONS,
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,,,,,\n  \n,,\n"),
    "flags": CLEAN.replace(",0\n", ",FALSE\n").replace(",1\n", ",True\n"),
    "float actions": CLEAN.replace(",0,", ",0.0,").replace(",1,", ",1.000000e+00,"),
    "trailing commas": CLEAN.replace(",0\n", ",0,\n").replace(",1\n", ",1,\n"),
    "thousands": CLEAN.replace("1200.5", '"1,200.5"'),
    "typeset minus": CLEAN.replace("-", "−"),
    "decomposed accents": CLEAN.replace("ü", "u\u0308"),
    "no final newline": CLEAN.rstrip(),
}


def saved(folder, content):
    path = folder / "log.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_alike(tmp_path, form):
    log = read_log(saved(tmp_path, FORMS[form]))
    assert [log.task_names[task] for task in log.tasks] == ["Zürich", "Åre"]
    assert log.observations.tolist() == [[0.5, -1.25], [2.375, 1200.5]]
    assert log.next_observations.tolist() == [[2.375, 3], [0.25, 4]]
    assert (log.actions.tolist(), log.rewards.tolist()) == ([0, 1], [1.5, -10])
    assert log.terminated.tolist() == [False, True]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("-10", "ten"), "row 3, column 'reward': the value is 'ten'"),
        (CLEAN.replace("-10", ""), "row 3, column 'reward': the value is missing"),
        (CLEAN.replace("-1.25", "NaN"), "row 2, column 'obs_1': the value is missing"),
        (CLEAN.replace("-1.25", "1e39"), "row 2, column 'obs_1': the value is infinite"),
        (CLEAN.replace(",3,", ",,"), "row 2, column 'next_obs_1'"),
        (CLEAN.replace("-10", '"1,000"'), "row 3, column 'reward': '1,000' could mean"),
        (SEMICOLONS.replace("-10", "1.000"), "row 3, column 'reward': '1.000' could mean"),
        (SEMICOLONS.replace("-10", "0.5"), "row 3, column 'reward': .* decimal commas"),
        (CLEAN.replace(",1,", ",1.5,"), "row 3, column 'action': the value is '1.5'"),
        (CLEAN.replace(",1,", ",1.000,"), "row 3, column 'action': .* thousands"),
        (CLEAN.replace(",1,", ",999999999999,"), "row 3, column 'action'"),
        (CLEAN.replace(",1\n", ",maybe\n"), "row 3, column 'terminated'"),
        (CLEAN.replace(",4,1", ",4"), "row 3, column 'terminated': the row has 7 cells, not 8"),
        (CLEAN.replace("-10", "-10,5"), "row 3, column 'terminated': the row has 9 cells"),
        (CLEAN.replace("Åre", ""), "row 3, column 'task': the cell is empty"),
        (CLEAN + HEADER, "row 4, column 'reward'"),
        (CLEAN.replace("obs_1,action", "Reward,action"), "several columns"),
        (CLEAN.replace("reward", "rewrad"), "no column 'reward'.* Did you mean 'rewrad'"),
        (CLEAN.replace("obs_1", "obs_2"), "no column 'obs_1'"),
        (CLEAN.replace("next_obs_1", "other"), "no column 'next_obs_1'"),
        (CLEAN.replace("obs_1", "obs_999999999"), "the limit is"),
        (CLEAN.replace(",1,", ",left,"), "row 2, column 'action': the value is '0'"),
        pytest.param(CLEAN + "x" * 2**23, "a row longer than 4 MiB", id="endless row"),
        (HEADER + "\n", "no rows"),
        ("", "is empty"),
        ("\n\n", "no header"),
        (b"PK\x03\x04\x14\0 and so on", r"such as \.xlsx"),
        (bytes(100), "holds no text"),
        (CLEAN.encode("utf-16")[:-1] + b"\xd8\x00\x00", "holds no text"),
    ],
)
def test_what_is_broken_or_ambiguous_is_located(tmp_path, content, message):
    with pytest.raises(InputError, match=f"log.csv.*{message}"):
        read_log(saved(tmp_path, content))


def test_three_decimals_are_refused_when_nothing_shows_the_mark(tmp_path):
    text = "obs_0;action;reward;next_obs_0;terminated\n1;0;1,234;2;0\n"
    with pytest.raises(InputError, match=r"could mean 1\.234 or 1234"):
        read_log(saved(tmp_path, text))
    assert read_log(saved(tmp_path, text + "0,5;0;1;2;0\n")).rewards.tolist() == [1.234, 1]


def test_an_open_quote_in_an_ignored_column_swallows_no_rows(tmp_path):
    text = 'obs_0,action,reward,next_obs_0,terminated,note\n1,0,1,2,0,"odd\n2,0,1,2,0,fine\n'
    with pytest.raises(InputError, match="row 2, column 'note'"):
        read_log(saved(tmp_path, text))


@given(st.lists(st.sampled_from(["", " ", ",,", ",,,,,", "1,0,1,2,0,x", '1,0,1,2,0,"a\nb"'])))
def test_rows_are_numbered_as_in_a_spreadsheet(tmp_path_factory, rows):
    head = ["A title", "", "obs_0,action,reward,next_obs_0,terminated,note"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(csv_table, "MAX_ROW_BYTES", 48)
        for bad in ("1,0,oops,2,0,x", "1,0"):
            path = saved(tmp_path_factory.mktemp("rows"), "\n".join([*head, *rows, bad, " ", ""]))
            with pytest.raises(InputError, match=f"row {len(rows) + 4}, column 'reward'"):
                read_log(path)


@given(
    numbers=st.lists(st.floats(-1e6, 1e6, width=32), min_size=1, max_size=30),
    order=st.permutations(range(6)),
    delimiter=st.sampled_from(",;\t"),
    mark=st.sampled_from(".,"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    quoting=st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
)
def test_any_dialect_and_column_order_keeps_every_number(
    tmp_path_factory, numbers, order, delimiter, mark, encoding, quoting
):
    numbers = [0.5, *numbers]
    cells = [repr(number).replace(".", mark) for number in numbers]
    rows = [["obs_0", "action", "reward", "next_obs_0", "terminated", "é"]]
    rows += [[cell, 1, cell, 7, "no", 'a;"b",\tc'] for cell in cells]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting)
    writer.writerows([row[place] for place in order] for row in rows)
    log = read_log(saved(tmp_path_factory.mktemp("forms"), text.getvalue().encode(encoding)))
    assert log.rewards.tolist() == log.observations[:, 0].tolist() == numbers


@given(st.integers(0, len(CLEAN)), st.integers(0, 5), st.binary(max_size=4))
def test_damage_never_escapes_as_another_error(tmp_path_factory, start, length, junk):
    data = CLEAN.encode()
    path = saved(tmp_path_factory.mktemp("junk"), data[:start] + junk + data[start + length :])
    try:
        log = read_log(path)
    except InputError:
        return
    assert np.isfinite(log.observations).all()


def test_limits_are_applied_before_parsing(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 10)
    with pytest.raises(InputError, match="the limit is"):
        read_log(saved(tmp_path, CLEAN))


@given(st.lists(st.text("=+-@' \"é,;x", min_size=1).map(str.strip).filter(bool), min_size=1))
def test_written_names_are_no_formulas_and_read_back(tmp_path_factory, names):
    path, zeros = tmp_path_factory.mktemp("names") / "log.csv", [0] * len(names)
    others = dict.fromkeys(["obs_0", "action", "next_obs_0", "terminated", "=pay"], zeros)
    write_csv(path, {"task": names} | others)
    with path.open(encoding="utf-8") as file:
        assert not any(cell[0] in "=+-@" for row in csv.reader(file) for cell in row)
    log = read_log(path, columns={"reward": "=pay"})
    assert [log.task_names[task] for task in log.tasks] == names


def test_the_writer_keeps_digits_and_leaves_gaps_empty(tmp_path):
    path = tmp_path / "new" / "out.csv"
    write_csv(path, {"x": np.array([1 / 3, np.nan, -1e-300]), "y": [None, "=1", 2]})
    with path.open() as file:
        rows = list(csv.reader(file))
    assert rows == [["x", "y"], [repr(1 / 3), ""], ["", "'=1"], ["-1e-300", "2"]]


def test_a_failed_write_leaves_nothing_behind(tmp_path):
    (tmp_path / "taken").mkdir()
    with pytest.raises(InputError, match="taken cannot be written"):
        write_csv(tmp_path / "taken", {"x": [1]})
    assert [path.name for path in tmp_path.iterdir()] == ["taken"]
