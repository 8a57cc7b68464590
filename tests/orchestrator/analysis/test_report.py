import base64
import math
import re
from html.parser import HTMLParser

import pytest
from pytest import approx

from orchestrator.analysis.report import curves, decisions, heat_map, sweeps
from orchestrator.analysis.report.style import Pens, styled
from orchestrator.analysis.results.catalog import gather
from orchestrator.analysis.tables.request import Request
from tests.orchestrator.analysis.made import planned, printed, refused, write

NAME = r"_<script>alert(1)</script> $\frac$ 防"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    results = tmp_path_factory.mktemp("results")
    for changes in ({}, {"seed": 1}, {"budget": 2}, {"alpha": 0.3}):
        write(results, planned(label=NAME, **changes))
    write(results, planned("flame"), "failed", 2, cause="<i>no memory</i>")
    printed("report", results)
    return results / "report"


def test_the_page_needs_no_other_file_and_keeps_names_as_text(report):
    page = Page(report / "report.html")
    assert all(link.startswith(("#", "data:image/svg+xml;base64,")) for link in page.links)
    assert not page.tags & {"script", "link", "i"}
    assert NAME in page.text and "failed: <i>no memory</i>" in page.text
    drawings = [base64.b64decode(link.partition(",")[2]) for link in page.links if link.startswith("data:")]
    assert len(drawings) == 6 and not any(b"<script" in drawing for drawing in drawings)


def test_the_page_says_how_it_was_produced(report):
    text = Page(report / "report.html").text
    assert all(part in text for part in ("fedmast report /", "f" * 16, "cpu test", "duckdb", planned(seed=1).id))


def test_each_figure_is_a_pdf_without_type_3_fonts(report):
    figures = {re.sub("-[0-9a-f]{16}", "", path.stem): path.read_bytes() for path in report.glob("*.pdf")}
    assert set(figures) == {"heat-map", "asr-by-round", "mta-by-round", "budget", "alpha", "decisions"}
    assert all(pdf.startswith(b"%PDF") and b"/Type3" not in pdf for pdf in figures.values())


def test_a_folder_in_which_nothing_has_finished_has_a_report(tmp_path):
    run = write(tmp_path, planned(), "pending")
    printed("report", tmp_path)
    assert "1 pending" in Page(tmp_path / "report" / "report.html").text
    assert "it is pending" in refused("report", tmp_path, "--run", run.id)


@pytest.fixture
def request_of(monkeypatch):
    """With it, figures come back undrawn."""
    for module in (curves, decisions, heat_map, sweeps):
        monkeypatch.setattr(module, "picture", lambda figure, name, caption: figure)
    with styled():
        yield lambda results: Request.of(gather([results]))


def test_curves_show_the_mean_the_band_of_finished_seeds_and_the_attacks_start(tmp_path, request_of):
    for seed, asr in enumerate([0.2, 0.6]):
        write(tmp_path, planned(seed=seed, start=3, label=NAME), asr=[0, 0, 0, asr, asr])
    write(tmp_path, planned(seed=2, start=3, label=NAME), "interrupted", 3, asr=1.0)
    figure, _ = curves.curves(request_of(tmp_path), Pens())
    (mean, start), (band,) = figure.axes[0].lines, figure.axes[0].collections
    assert list(mean.get_ydata()) == approx([0, 0, 0, 40, 40]) and start.get_xdata()[0] == 3
    assert {round(y) for x, y in band.get_paths()[0].vertices if x == 4} == {20, 60}
    assert [text.get_text() for text in figure.legends[0].get_texts()] == [NAME]


def test_the_heat_map_and_the_budget_curve_show_the_tables_figures(tmp_path, request_of):
    write(tmp_path, planned(budget=3), asr=0.3)
    write(tmp_path, planned(budget=1), asr=0.1)
    write(tmp_path, planned("flame"), "pending")
    (heat,) = heat_map.heat_maps(request_of(tmp_path))
    cells = {(text.get_position()[0], text.get_text()) for text in heat.axes[0].texts}
    assert cells == {(0, "10.0"), (0, "pending"), (1, "30.0")}
    (sweep,) = sweeps.sweep(request_of(tmp_path), "budget", "Attackers", Pens())
    assert sweep.axes[0].lines[0].get_xydata().ravel().tolist() == approx([1, 10, 3, 30])


def test_the_decision_map_puts_each_update_in_its_place_with_attackers_first(tmp_path, request_of):
    write(tmp_path, planned(rounds=2), decisions=["B b m", "b . M"])
    figure = decisions.decision_map(request_of(tmp_path).runs[0], "title")
    assert {points.get_label(): points.get_offsets().tolist() for points in figure.axes[0].collections} == {
        "benign, accepted (1)": [[1, 1]],
        "benign, rejected (2)": [[1, 2], [2, 1]],
        "malicious, rejected (1)": [[1, 0]],
        "malicious, in the model (1)": [[2, 0]],
    }


def test_sybils_in_one_round_do_not_hide_each_other_in_the_map(tmp_path, request_of):
    write(tmp_path, planned(rounds=1), decisions=["m M B"], updates={"client": [7, 7, 1], "selected": False})
    (axes,) = decisions.decision_map(request_of(tmp_path).runs[0], "title").axes
    drawn = {points.get_label(): points.get_offsets().tolist() for points in axes.collections}
    assert drawn["malicious, rejected (1)"] == [[1, 0]]
    assert drawn["malicious, accepted, but the model was kept (1)"] == [[1, 1]]
    assert [tick.get_text() for tick in axes.get_yticklabels()] == ["7", "7", "1"]


def test_curves_join_the_evaluated_rounds(tmp_path, request_of):
    write(tmp_path, planned(rounds=5, evaluate_every=2), asr=[0, 0.1, 0.2, 0.3, 0.4, 0.5])
    figure, _ = curves.curves(request_of(tmp_path), Pens())
    assert figure.axes[0].lines[0].get_xydata().tolist() == [[0, 0], [2, 20], [4, 40], [5, 50]]


def test_figures_mark_an_idle_or_diverged_defense_and_give_it_no_colour(tmp_path, request_of):
    write(tmp_path, planned("flame"), asr=0.3)
    write(tmp_path, planned("lazy"), policy="keep")
    write(tmp_path, planned("fedmast"), loss=[1, 1, math.nan, math.nan, math.nan])
    (heat,) = heat_map.heat_maps(request_of(tmp_path))
    assert {text.get_text() for text in heat.axes[0].texts} == {"30.0", "1.0\nidle", "diverged"}
    assert heat.axes[0].collections[0].get_array().compressed().tolist() == approx([30])
    by_round, _ = curves.curves(request_of(tmp_path), Pens())
    assert {text.get_text() for text in by_round.legends[0].get_texts()} == {"flame", "lazy (idle)"}


def test_the_page_opens_with_the_runs_that_diverged_or_were_idle(tmp_path):
    run = write(tmp_path, planned(), loss=[1, 1, math.inf, 1, 1])
    write(tmp_path, planned("fedavg"), policy="keep")
    printed("report", tmp_path)
    opening = Page(tmp_path / "report" / "report.html").text.partition("Figures")[0]
    assert (
        f"Run {run.id} (lga vs fedmast, seed 0) diverged in round 2" in opening and "fedavg under lga (idle)" in opening
    )
