"""The part of the defense's and the observer's work that is done by the job which made an update."""

import time
from dataclasses import replace

import torch

from fl.defense import Defense
from fl.federation.messages import TrainingResult
from fl.federation.observer import Observer
from fl.summaries import Summarise, summary_of
from fl.training.learner import Learner


def summarisers(defense: Defense, observer: Observer | None) -> dict[str, Summarise]:
    """Those that a run has, by the phase to which their time is booked."""
    by_phase: dict[str, Summarise] = {}
    if defense.summarises_updates:
        by_phase["defense"] = defense.summarise_update
    if observer is not None:
        by_phase["logging"] = observer.summarise_update
    return by_phase


def with_summaries(result: TrainingResult, by_phase: dict[str, Summarise], learner: Learner) -> TrainingResult:
    """Each finite update gets its summaries.

    They are made from the update as it is sent, by the same steps for honest clients and attackers. An attack has
    ended by then, and nothing that it returns can stand in for one.
    """
    updates = dict(result.updates)
    finite_clients = [client for client, sent in updates.items() if sent.is_finite]
    seconds = {}
    for phase, summarise in by_phase.items():
        began = time.perf_counter()
        for client in finite_clients:
            sent = updates[client]
            summary = summary_of(torch.from_numpy(sent.update), summarise, learner.layout, learner.device)
            updates[client] = replace(sent, summaries=sent.summaries | {phase: summary})
        seconds[phase] = time.perf_counter() - began
    return replace(result, updates=updates, summary_seconds=seconds)
