import io

from rich.console import Console

from mtrl.experiment.terminal import advancing, progress_bars


def test_a_file_gets_a_line_every_half_minute():
    file, now = io.StringIO(), [1000.0]
    with progress_bars(Console(file=file, get_time=lambda: now[0])) as bars:
        advance = advancing(bars)
        for done in range(8):
            advance("Learning", done, 10)
            now[0] += 10
        lines = file.getvalue().splitlines()
    assert lines == ["Learning: 3 of 10, after 30 s.", "Learning: 6 of 10, after 60 s."]
