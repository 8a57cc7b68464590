import subprocess
import sys
import venv
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support import TINY, call, hashes

ROOT = Path(__file__).parents[2]
VECTORS = ROOT / "tests" / "vectors"


def test_replay_takes_a_history_and_settings_and_rows_in_any_order(tmp_path):
    given = pq.read_table(VECTORS / "events-ablate-round-spectral.parquet")
    pq.write_table(given.take(list(reversed(range(len(given))))), tmp_path / "in.parquet")
    options = ["--history", VECTORS / "history.json", "--set", "Ablate=[round, SPECTRAL]", "--out", tmp_path / "out"]
    assert call("replay", tmp_path / "in.parquet", *options).returncode == 0
    found, given = pq.read_table(tmp_path / "out"), given.sort_by([("round", "ascending"), ("client", "ascending")])
    assert [found[name].to_pylist() for name in ("accepted", "events")] == [
        given[f"expected_{name}"].to_pylist() for name in ("accepted", "events")
    ]


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda t: t.drop_columns("norm"), [], "in.parquet: it lacks the column 'norm'"),
        (lambda t: pa.concat_tables([t, t]), [], "a client appears twice"),
        (lambda t: t.append_column("run_id", t["client"].cast(pa.string())), [], "several runs"),
        (lambda t: t.replace_schema_metadata({"fedmast_format": "2"}), [], "format version 2"),
        (lambda t: t, ["--set", "kk=1"], "did you mean 'k'?"),
        (lambda t: t, ["--set", "min_accept=2"], "greater than or equal to 3"),
        (lambda t: t, ["--history", VECTORS / "features.json"], "features.json has no format version"),
        (lambda t: t, ["--out", "in.parquet"], "would overwrite"),
    ],
)
def test_replay_refuses_bad_input_and_writes_nothing(tmp_path, monkeypatch, change, options, message):
    monkeypatch.chdir(tmp_path)
    pq.write_table(change(pq.read_table(VECTORS / "clean-rolling.parquet")), "in.parquet")
    done = call("replay", "in.parquet", "--out", "out.parquet", *options)
    assert (done.returncode, message in done.stderr, len([*tmp_path.iterdir()])) == (2, True, 1), done.stderr


def test_list_shows_a_components_or_a_plug_ins_settings():
    assert "tau" in call("list", "LGA").stdout
    assert "How many times the median norm" in call("list", f"{ROOT / 'docs/examples/mine.py'}:MyDefense").stdout
    assert "did you mean 'flame'" in call("list", "flam").stderr


def test_a_built_wheel_works_outside_the_checkout(tmp_path):
    """Its dependencies are this environment's, but not the editable install of the project."""
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    venv.create(tmp_path / "env")
    python, (packages,) = tmp_path / "env/bin/python", (tmp_path / "env").glob("lib/*/site-packages")
    install = [
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "--quiet",
        "--no-deps",
        "--no-index",
        *tmp_path.glob("*.whl"),
    ]
    subprocess.run([sys.executable, *install], check=True)
    (packages / "dependencies.pth").write_text(str(Path(pa.__file__).parents[1]))
    where = subprocess.check_output([python, "-c", "import grids; print(grids.__file__)"], cwd=tmp_path, text=True)
    assert where.startswith(str(packages))
    shipped = {
        path.relative_to(ROOT) for folder in ("grids", "slurm", "orchestrator") for path in (ROOT / folder).rglob("*.*")
    }
    assert [path for path in shipped if path.suffix != ".pyc" and not (packages / path).exists()] == []
    (tmp_path / "grid.toml").write_text(TINY)
    subprocess.run([tmp_path / "env/bin/fedmast", "run", "grid.toml", "--client-actors", "1"], cwd=tmp_path, check=True)
    assert [len(rounds) for rounds in hashes(tmp_path / "results").values()] == [5]
