from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import slurm
from slurm.errors import SlurmError
from slurm.site import Site, read, seconds

EXAMPLES = sorted((Path(slurm.__file__).parent / "examples").glob("*.toml"))


@pytest.fixture
def profile(tmp_path):
    def written(content):
        (path := tmp_path / "site.toml").write_bytes(content.encode() if isinstance(content, str) else content)
        return read(path)

    return written


def test_every_key_is_optional(profile):
    assert profile("") == Site()


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_reads_the_same_with_a_bom_and_windows_line_ends(profile, example):
    assert profile(b"\xef\xbb\xbf" + example.read_bytes().replace(b"\n", b"\r\n")) == read(example) != Site()


@pytest.mark.parametrize(
    ("time", "expected"),
    [
        *[("90", 5400), ("90:30", 5430), ("48:00:00", 172_800), ("1-2", 93_600), ("1-2:03", 93_780)],
        *[("1-02:03:04", 93_784), ("0", None), ("UNLIMITED", None)],
    ],
)
def test_times_mean_what_they_do_to_slurm(time, expected):
    assert seconds(time) == expected


@given(st.integers(1, 10**7))
def test_both_long_spellings_of_any_time_agree(total):
    clock = f"{total // 60 % 60:02}:{total % 60:02}"
    assert seconds(f"{total // 3600}:{clock}") == seconds(f"{total // 86_400}-{total // 3600 % 24}:{clock}") == total


@pytest.mark.parametrize(
    ("typed", "plain"),
    [
        ("time = 04:00:00", 'time = "04:00:00"'),
        ("time = 90", 'time = "90"'),
        ('memory = "32 gb"', 'memory = "32G"'),
        ('gpus = "gpu:a100:2"', 'gpus = "a100:2"'),
        ('nodes = "2"', "nodes = 2"),
        ("account = 1234", 'account = "1234"'),
        ('Max-Parallel = 3\nmode = "Cluster"', 'max_parallel = 3\nmode = "cluster"'),
        ('setup = "module load x"', 'setup = ["module load x"]'),
        ('[sbatch]\n"--mail_type" = "END"', '[sbatch]\nmail-type = "END"'),
    ],
)
def test_other_spellings_mean_the_same(profile, typed, plain):
    assert profile(typed) == profile(plain)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('partiton = "gpu"', ["'partiton'", "partition"]),
        *[(f'time = "{time}"', ["time", time]) for time in ("4h", "1:2:3:4", "-5", "04:61:00", "1-", "")],
        ("time = 1.5", ["time"]),
        ("memory = 32", ["memory", '"32G"']),
        ('memory = "lots"', ["memory"]),
        ("nodes = 0", ["nodes"]),
        ("cpus = true", ["cpus"]),
        ("gpus = -1", ["gpus"]),
        ('mode = "grid"', ["mode", "array", "cluster"]),
        ('partition = "a\\nrm -r x"', ["partition", "line break"]),
        ('[sbatch]\ncomment = "a\\nrm -r x"', ["[sbatch]", "comment", "line break"]),
        ('[sbatch]\n"a b" = 1', ["[sbatch]", "'a b'"]),
        ("[sbatch]\nqos = [1]", ["[sbatch]", "qos"]),
        ('[sbatch]\nJob_Name = "x"', ["[sbatch]", "Job_Name"]),
        ('[sbatch]\nmail_type = "END"\nmail-type = "FAIL"', ["[sbatch]", "twice"]),
        ('[sbatch]\narray = "0-9"', ["[sbatch]", "array"]),
        ('[sbatch]\nsignal = "USR1@60"', ["signal", "B:USR1"]),
        ('[sbatch]\nsetup = "module load x"', ["setup", "above"]),
        ('[tables]\ntime = "soon"', ["[tables]", "time"]),
        ('gpus = 1\n[sbatch]\ngres = "gpu:2"', ["gpus", "gres"]),
        ("cpus = 1\nCPUS = 2", ["twice"]),
        ('template = "absent.j2"', ["template", "absent.j2"]),
        ("time = ", ["TOML"]),
        ("cpus = 1".encode("utf-16"), ["UTF-8"]),
    ],
)
def test_a_bad_profile_is_refused_by_file_and_key(profile, content, words):
    with pytest.raises(SlurmError) as refusal:
        profile(content)
    assert all(word in str(refusal.value) for word in ["site.toml", *words]), refusal.value


@pytest.mark.parametrize("name", ["gpu_cmode", "x11", "Use_Scratch", "no-gpu_stats"])
def test_the_option_of_a_sites_plug_in_stays_as_typed(profile, name):
    assert profile(f'[sbatch]\n{name} = "on"').sbatch == {name: "on"}


def test_a_missing_profile_is_named(tmp_path):
    with pytest.raises(SlurmError, match=r"absent\.toml"):
        read(tmp_path / "absent.toml")
