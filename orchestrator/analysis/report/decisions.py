"""The map of one run's decisions, by client and round."""

from collections.abc import Sequence

import numpy as np
from matplotlib.ticker import MaxNLocator

from orchestrator.analysis.report.style import BLUE, ORANGE, Picture, canvas, label, picture
from orchestrator.analysis.results.entry import Entry
from orchestrator.analysis.tables import caveats
from orchestrator.analysis.tables.layout import grouped
from orchestrator.results import read_rows
from orchestrator.store.folder import UPDATES

MOST_MAPS = 8
_COLUMNS = ("client", "malicious", "accepted", "selected")


def typical_runs(entries: Sequence[Entry]) -> list[Entry]:
    """For each attack the first finished run, of FedMAST if there is one, else of a defense that picks clients."""
    chosen: dict[str, Entry] = {}
    for entry in sorted(entries, key=lambda entry: (not entry.attacked, not entry.has_axes)):
        if entry.done and entry.run.selective:
            chosen.setdefault(entry.run.labels["attack"], entry)
    return list(chosen.values())[:MOST_MAPS]


def decision_map(entry: Entry) -> Picture:
    table = read_rows([entry], UPDATES, _COLUMNS)
    rounds, clients, malicious, accepted, selected = (table[name].to_numpy() for name in ("round", *_COLUMNS))
    kinds = {
        "benign, accepted": (~malicious & accepted, "0.78", "s"),
        "benign, rejected": (~malicious & ~accepted, ORANGE, "o"),
        "malicious, kept out": (malicious & ~selected, BLUE, "D"),
        "malicious, in the model": (malicious & selected, "black", "X"),
    }
    # Attackers come first, so that they form one band.
    attackers = np.unique(clients[malicious])
    order = np.concatenate([attackers, np.setdiff1d(clients, attackers)])
    place = {client: row for row, client in enumerate(order.tolist())}
    rows, height = np.array([place[client] for client in clients.tolist()]), min(6.0, 1.4 + 0.11 * len(order))
    side = float(np.clip(0.8 * min(450 / entry.round, 72 * (height - 1.1) / len(order)), 1.0, 5.0))

    figure = canvas(height)
    axes = figure.subplots()
    for name, (among, colour, marker) in kinds.items():
        text = f"{name} ({among.sum():,})"
        axes.scatter(rounds[among], rows[among], side**2, colour, marker=marker, linewidths=0, label=text)
    if len(attackers):
        axes.axhline(len(attackers) - 0.5, color="0.35", linewidth=0.5)
        axes.axvline(entry.attack_window[0] - 0.5, color="0.35", linewidth=0.8, linestyle=":")
    step = -(-len(order) // 50)
    axes.set_yticks(range(0, len(order), step), list(map(str, order[::step])), fontsize=6)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    axes.set(xlabel="Round", ylabel="Client", xlim=(0, entry.round + 1), ylim=(len(order), -1))
    axes.set_title(label(entry.run.title, 100))
    figure.legend(loc="outside lower center", ncols=2, markerscale=5 / side, handletextpad=0.2)

    caption = [f"Decisions in run {entry.id} on {entry.run.config['dataset']}, with the count of each kind."]
    if len(attackers):
        caption.append("The clients above the line attack at some time; the dotted line is where the attack starts.")
    if not entry.done:
        caption.append(f"The run is unfinished: {entry.state} after round {entry.round}.")
    return picture(figure, f"decisions-{entry.id}", " ".join(caption + caveats.about_data(grouped([entry]))))
