import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from attacks.lga import Lga
from fl.errors import InputError
from fl.federation.settings import REVISION, Federation
from fl.model import Network
from fl.randomness import Stream
from fl.vision.resnet import TinyResNet18
from grids import catalog, reference
from grids.experiment import Experiment
from grids.identity import RunComponent, identity
from grids.planning import plan
from grids.presets import presets
from grids.schema import flatten
from tests.support import call, described

ROOT = Path(__file__).parents[2]
DESIGN = """
[run]
dataset = "cifar10"
rounds = 200

[run.client]
epochs = [1, 2, 3]

[[matrix]]
defense = ["fedavg", "fedmast", "no-spectral"]
attack = ["none", "lga"]
alpha = [0.3, 0.9]
budget = [1, 3]
seed = [0, 1, 2]
"attack.lga.tau" = [1.0, 2.0]

[[exclude]]
defense = "fedavg"
alpha = 0.3

[defense.no-spectral]
use = "fedmast"
ablate = ["spectral"]
"""


@pytest.fixture
def runs(tmp_path):
    def planned(text, *sets, adds=()):
        (tmp_path / "grid.toml").write_bytes(text.encode())
        return plan(str(tmp_path / "grid.toml"), sets, adds).runs

    return planned


def ids(runs):
    return [run.id for run in runs]


def test_axes_multiply_only_the_runs_that_they_touch(runs):
    found = runs(DESIGN)
    assert len(found) == len(set(ids(found))) == (3 * 2 - 1) * 3 * (1 + 2 * 2)
    assert {run.config["budget"] for run in found if run.config["attack"] == "none"} == {0}
    assert {tuple(run.config["defense.ablate"]) for run in found if run.labels["defense"] == "no-spectral"} == {
        ("spectral",)
    }


def test_runs_share_one_pretrained_model_and_a_history_for_each_federation(tmp_path):
    (tmp_path / "g.toml").write_text(DESIGN)
    planned = plan(str(tmp_path / "g.toml"))
    assert [run.kind for run in planned.shared] == ["pretrained"] + ["history"] * 6
    assert {len(run.needs) for run in planned.runs if run.config["defense"] == "fedavg"} == {1}


@pytest.mark.parametrize(
    "spelling",
    [
        "\ufeff[run]\r\ndataset = 'digits'\r\nalpha = 1\r\nattack = 'bc-layers'\r\nclient.epochs = 2\r\n",
        "[RUN]\nDataset = 'Digits'\nAlpha = 1.0\nAttack='BC_Layers'\nClients-Per-Round=10\n[RUN.Client]\nEPOCHS = [2]",
        "[matrix]\ndataset = ['digits']\nalpha = [1, 1.0]\nattack = 'bc_layers'\nbudget = 1\nclient.epochs = [[2]]",
        "[[matrix]]\ndataset = 'digits'\nalpha=1\nattack='bc-layers'\n'client.epochs'=2\nimage_size=8\n" * 2,
        "[run]\ndataset='digits'\nalpha=1\nattack='mine'\nclient={epochs=2}\n[attack.Mine]\nUse='bc-layers'\nmix=1",
    ],
)
def test_one_run_has_one_id_however_it_is_written(runs, spelling):
    assert ids(runs(spelling)) == ["6d049868d8b2dab4"]


def test_an_id_survives_a_new_setting_but_not_a_new_revision():
    class Later(Lga):
        knob: int = 0

    class Fixed(Lga):
        revision = 2

    assert RunComponent("attack", "lga", Later()).digest == RunComponent("attack", "lga", Lga()).digest
    assert len({RunComponent("attack", "lga", attack).digest for attack in (Lga(), Later(knob=1), Fixed())}) == 3


def test_a_default_does_not_change_without_its_revision():
    """Ids leave the defaults out, so a changed one would give other results under old ids."""
    now = {"run": [REVISION, flatten(Federation().model_dump(mode="json"))]}
    for kind, components in catalog.BUILT_IN.items():
        for name, component in components.items():
            assert not identity(component())
            now[f"{kind} {name}"] = [
                RunComponent(kind, name, component()).revision,
                flatten(component().model_dump(mode="json")),
            ]
    for name, (revision, defaults) in json.loads((Path(__file__).parent / "defaults.json").read_text()).items():
        assert now[name][0] > revision or defaults.items() <= now[name][1].items(), name


@given(st.permutations(["fedavg", "flame", "fedmast"]), st.permutations([0, 1]))
def test_the_order_of_an_axis_changes_no_id(defenses, seeds):
    assert set(ids(plan("demo", [f"defense={defenses}", f"seed={seeds}"]).runs)) >= set(ids(plan("demo").runs))


def test_set_replaces_an_axis_and_add_extends_one(runs):
    found = runs(
        DESIGN,
        "seed=7",
        "attack=[dba, LGA]",
        "Attack.LGA.tau=4",
        "budget=2",
        "run.client.lr=[0.1,0.2]",
        adds=["defense=flame"],
    )
    assert len(found) == 2 * (4 * 2 - 1)
    assert {(run.config["seed"], run.config.get("attack.tau"), *run.config["client.lr"]) for run in found} == {
        (7, None, 0.1, 0.2),
        (7, 4.0, 0.1, 0.2),
    }


def test_a_variant_inherits_from_its_base_but_what_it_says_itself_counts_most(runs):
    found = runs(DESIGN, "defense.fedmast.k=4", "defense.fedmast.ablate=round")
    assert {
        (r.labels["defense"], r.config["defense.k"], *r.config["defense.ablate"])
        for r in found
        if "defense.k" in r.config
    } == {
        ("fedmast", 4, "round"),
        ("no-spectral", 4, "spectral"),
    }


def test_a_combination_that_cannot_work_can_be_excluded(runs):
    found = runs("[matrix]\nattack = ['dba', 'lga']\nbudget = [4, 5]\n[[exclude]]\nattack = 'DBA'\nbudget = 5")
    assert [(run.config["attack"], run.config["budget"]) for run in found] == [("dba", 4), ("lga", 4), ("lga", 5)]


def test_settings_without_effect_make_no_new_runs(runs):
    assert (
        len(runs("[matrix]\ndataset = 'femnist'\nalpha = [0.1, 0.9]\ninit = 'random'\n'pretrain.epochs' = [1, 2]")) == 1
    )


def test_a_history_that_is_not_recorded_and_a_stop_that_is_not_reached_make_no_new_runs():
    sets = ["attack=badnets", "defense=fedmast", "stop=[12,99]", "defense.fedmast.history=rolling"]
    assert len(plan("demo", [*sets, "defense.fedmast.history_rounds=[15,30]"]).runs) == 1


UNUSUAL = """
from pydantic import Field
from attacks.badnets import BadNets
from fl.defenses import flame
from fl.trigger import TriggerSettings

class Flame(flame.Flame):
    layers: list[str] = ["head"]
    pair: tuple[int, int] = (1, 2)

class Corner(BadNets):
    trigger: TriggerSettings = TriggerSettings(target=7, corner="top-left")
    epochs: int | None = None

class Unfit(flame.Flame):
    f: int | None = Field(None, ge=1)
    def fit(self, setup):
        return self.model_copy(update={"f": setup.budget})
"""


def test_a_plug_in_named_like_a_built_in_keeps_its_own_settings_lists_included(runs, tmp_path):
    (tmp_path / "mine.py").write_text(UNUSUAL)
    own = "[defense.mine]\nuse = 'mine.py:Flame'\nlayers = ['stem', 'head']\npair = [3, 4]\n"
    built_in, mine = runs(own + "[defense.flame]\nnoise = 0.5\n[matrix]\ndefense = ['flame', 'mine']")
    assert (built_in.config["defense.noise"], mine.config["defense.noise"]) == (0.5, 0.001)
    assert (mine.config["defense.layers"], mine.config["defense.pair"]) == (["stem", "head"], [3, 4])
    with pytest.raises(InputError, match="f: Input should be greater than or equal to 1"):
        runs("[run]\ndefense = 'mine.py:Unfit'")


def test_a_plug_ins_own_trigger_is_what_settings_change_and_ids_are_measured_from(runs, tmp_path):
    (tmp_path / "mine.py").write_text(UNUSUAL)
    grid = "[run]\nattack = 'mine.py:Corner'"
    same, other = runs(grid, "trigger.target=[7,2]")
    assert ids(runs(grid)) == [same.id] != [other.id]
    assert other.config["trigger.corner"] == "top-left"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[run]\nronds = 3", "[run] ronds: unknown key 'ronds'; did you mean 'rounds'?"),
        ("[run.client]\nbatchsize = 3", "did you mean 'client.batch_size'?"),
        ("[matrix]\ndefense = ['fedmst']", "[matrix] defense: unknown defense 'fedmst'; did you mean 'fedmast'?"),
        ("[matrix]\n'attack.lga.tua' = 1", "did you mean 'tau'?"),
        ("[defense.fedmast]\nablate = 'spectrl'", "did you mean 'spectral'?"),
        ("[defense.mine]\nk = 2", "[defense.mine]: unknown defense 'mine'"),
        ("[defense.flame]\nuse = 'fedavg'", "already a defense called flame"),
        ("[defence.fedmast]\nk = 2", "did you mean 'defense'?"),
        ("[run]\ndataset = 'cifar-10'", "did you mean 'cifar10'?"),
        ("[run]\nrounds = '10'", "[run] rounds: must be a valid integer, not '10'"),
        ("[run]\nrounds = true", "[run] rounds: must be a valid integer"),
        ("[run]\nattack = 3", "[run] attack: must be a name"),
        ("[run]\nseed = [0, 1]", "to make it an axis, put it under [matrix]"),
        ("[run]\nseed = 1\nSeed = 2", "[run] Seed: it is given twice"),
        ("[matrix]\nalpha = [0.5, 0]", "[matrix] alpha: must be greater than 0"),
        ("[matrix]\nalpha = nan", "[matrix] alpha: must be a finite number"),
        ("[matrix]\nseed = []", "[matrix] seed: an axis needs at least one value"),
        ("[run]\npool = -1", "[run] pool: must be greater than or equal to 1"),
        ("[run]\n[[exclude]]\nalpha = '0.9'", "[[exclude]] alpha: must be a valid number"),
        ("[run]\n[[exclude]]\nalpha = 0.9", "leaves no run"),
        ("[run]\ninit = 'w.safetensors'", "[run] init: cannot read"),
        ("[run]\ndefense = 'mine.py:Mine'", "[run] defense: cannot read"),
        ("[run]\nattack = 'lga'\nbudget = 11", "budget is 11, but clients_per_round is only 10"),
        ("[run]\nattack = 'dba'\nbudget = 5", "the pool has only 4"),
        ("[run]\nattack = 'lga'\npool = [1, 1, 100]", "pool must list different clients"),
        ("[run]\nattack = 'lga'\nclients = 12", "leaves too few"),
        ("[run]\nattack = 'lga'\nrounds = 19", "start is round 20, but the run has only 19"),
        ("[run]\nclients = 5", "clients_per_round is 10, but there are only 5"),
        ("[run]\ndataset = 'digits'\nclients = 1439", "only 1438 training samples"),
        ("[run]\ntrigger.target = 10", "the classes are 0 to 9"),
        ("[run]\nimage_size = 33", "only 32x32"),
        ("[run]\ndefense = 'multi-krum'\nclients_per_round = 2", "at least 3 clients a round"),
        ("[run]\nclients_per_round = 4", "a frozen history needs at least 5"),
        ("[defense.fedmast]\nhistory_rounds = 3", "3 rounds cannot fill a frozen history"),
        ("[run]\ndataset = 'digits'\ndefense = 'fltrust'\n[defense.fltrust]\nexamples = 500", "leave at most 387"),
        ("[run]\ninit = '~w.safetensors'", "cannot read"),
        ("rounds = 3", "rounds must stand under [run]"),
        ("[run]\nrounds = ", "not valid TOML"),
        ("", "it is empty"),
        (
            f"[matrix]\nseed = {[*range(9000)]}\nrounds = {[*range(1, 9000)]}\nclients = {[*range(10, 99)]}",
            "over 100,000 runs",
        ),
    ],
    ids=lambda text: text[:40],
)
def test_a_mistake_gets_one_message_that_names_the_file_and_nothing_is_written(tmp_path, text, message):
    (tmp_path / "grid.toml").write_text(text)
    done = call("run", tmp_path / "grid.toml", "--out", tmp_path / "out")
    assert message in done.stderr
    assert done.stderr.startswith(f"error: {tmp_path / 'grid.toml'}: ")
    assert (done.returncode, done.stderr.count("\n"), (tmp_path / "out").exists()) == (2, 1, False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["dmo"], "no such file or preset; did you mean 'demo'?"),
        (["demo", "--set", "seed"], "write it as KEY=VALUE"),
        (["demo", "--set", "alpha=-1"], "--set alpha: must be greater than 0"),
        (["demo", "--add", "alpha=0.1"], "nothing to add to"),
    ],
)
def test_a_mistake_on_the_command_line_is_named(arguments, message):
    done = call("plan", *arguments)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr


def write_weights(path, width=8, seed=0):
    network = Network(TinyResNet18(width=width), described(3, 32))
    path.write_bytes(network.serialise(network.random_weights(Stream.of(seed))))


def test_a_file_counts_by_its_content_not_its_name(runs, tmp_path):
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        write_weights(tmp_path / name, seed=seed)
    a, b, c = (ids(runs(f"[run]\ninit = '{name}'")) for name in "abc")
    assert a == b != c


def test_weights_or_a_history_for_another_model_are_refused_in_planning(tmp_path):
    write_weights(tmp_path / "w", width=4)
    assert (
        "w was made for another model: its conv1.weight"
        in call("plan", "main", "--set", f"init={tmp_path / 'w'}").stderr
    )
    history = json.loads((ROOT / "tests/vectors/history.json").read_text())
    for made_for, message in ((None, "only `replay` takes it"), ({"model": {}}, "was made for another model")):
        (tmp_path / "h.json").write_text(json.dumps(history | {"made_for": made_for}))
        assert message in call("plan", "demo", "--set", f"defense.fedmast.history={tmp_path / 'h.json'}").stderr


def test_editing_a_plug_in_makes_new_runs_and_line_ends_do_not(tmp_path):
    shutil.copytree(ROOT / "docs/examples", tmp_path, dirs_exist_ok=True)
    source, grid = (tmp_path / "mine.py").read_text(), str(tmp_path / "mine.toml")
    before = ids(plan(grid).runs)
    (tmp_path / "mine.py").write_text(source, "utf-8-sig", newline="\r\n")
    assert ids(plan(grid).runs) == before
    (tmp_path / "mine.py").write_text(source.replace("0.02", "0.03"))
    assert not set(ids(plan(grid).runs)) & set(before)


def test_a_plug_ins_settings_are_validated_by_its_class_name_or_in_full():
    plug_in = f"{ROOT / 'docs/examples/mine.py'}:MyDefense"
    for key in ("defense.mydefense.factor", f"defense.{plug_in}.factor"):
        found = plan("demo", [f"{key}=2"], [f"defense={plug_in}"]).runs
        assert [run.config["defense.factor"] for run in found if run.labels["defense"] == "MyDefense"] == [2, 2]
    assert "must be greater than 1" in call("plan", "demo", "--add", f"defense={plug_in}", "--set", f"{key}=1").stderr


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import nowhere", "mine.py, line 1: ModuleNotFoundError"),
        ("def (", "SyntaxError"),
        ("class Min: pass", "did you mean 'Min'?"),
        ("class Mine: pass", "must subclass fl.defense.Defense"),
        ("from fl.defense import Defense\nclass Mine(Defense): pass", "must define aggregate()"),
        ("from fl.defenses.fedavg import FedAvg\nclass Mine(FedAvg):\n    knob: int", "knob: Field required"),
    ],
)
def test_a_plug_in_that_cannot_be_used_says_why(tmp_path, source, message):
    (tmp_path / "mine.py").write_text(source)
    done = call("plan", "demo", "--add", f"defense={tmp_path / 'mine.py'}:Mine")
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize("preset", presets())
def test_every_preset_plans_without_data_and_is_the_same_once_written_out(tmp_path, monkeypatch, preset):
    monkeypatch.setenv("FEDMAST_DATA", str(tmp_path / "no data"))
    monkeypatch.chdir(tmp_path)
    assert [call("init", preset).returncode for _ in range(2)] == [0, 2]
    planned = json.loads(call("plan", f"{preset}.toml", "--json").stdout)["runs"]
    found = plan(preset).runs
    assert [run["id"] for run in planned] == ids(found)
    assert [path.name for path in tmp_path.iterdir()] == [f"{preset}.toml"]
    for run in found[:20]:
        assert (
            RunComponent("attack", run.config["attack"], Experiment.restore(run, tmp_path).attack).config.items()
            <= run.config.items()
        )


def test_each_tables_preset_is_exactly_its_part_of_the_paper():
    paper = plan("paper").runs
    for table in {table for run in paper for table in run.tables}:
        assert set(ids(plan(table).runs)) == {run.id for run in paper if table in run.tables} != set()


def test_paper_mini_has_every_attack_of_the_paper_against_every_defense():
    pairs = {(run.config["attack"], run.config["defense"]) for run in plan("paper-mini").runs}
    attacks, defenses = map(set, zip(*pairs, strict=True))
    assert (len(attacks), len(defenses), len(pairs)) == (9, 6, 54)


def test_every_setting_is_documented_and_the_reference_page_is_current(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDMAST_DATA", str(tmp_path))
    assert [row for section in reference.sections() for row in section.rows if not row[-1]] == []
    assert (ROOT / "docs/reference.md").read_text().endswith(call("list", "--markdown").stdout), "run `make reference`"
