import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.fixtures.commands import MDP, ROOT, read


@pytest.mark.slow
def test_the_wheel_holds_every_file_and_runs_from_an_empty_folder(tmp_path):
    # A copy, because building leaves files behind.
    for name in ("mtrl", "conf"):
        shutil.copytree(ROOT / name, f"source/{name}", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, "source")
    expected = {
        *(path.relative_to("source").as_posix() for path in Path("source/mtrl").rglob("*.py")),
        *(f"mtrl/{p.relative_to('source').as_posix()}" for p in Path("source").rglob("*.yaml")),
    }
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", "dist", "source"]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(Path("dist").glob("mtrl_linear_mdp-*.whl"))) as wheel:
        assert expected - set(wheel.namelist()) == set()
        wheel.extractall("site")

    Path("empty").mkdir()
    script = "from mtrl.cli import compose, main; print(compose.CONFIG_FOLDER); main.main()"
    done = subprocess.run(
        [sys.executable, "-c", script, *MDP.split()],
        cwd="empty",
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[0] == str(tmp_path / "site/mtrl/conf")
    (results,) = Path("empty/outputs").rglob("results.json")
    assert read(results)["source"]["queries"] == 900
