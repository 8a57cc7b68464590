"""The round loop."""

import asyncio
from collections.abc import Callable
from typing import Any

from fl.attack import Campaign, Coalition
from orchestrator.engine.actors import Actor
from orchestrator.engine.pool import Job, Pool
from orchestrator.engine.task import Opened, Reply, Task
from orchestrator.engine.world import World, world_of

EVALUATED_AT_ONCE = 2000
"""Test images in a job. Small jobs fill the gaps that training leaves; a fixed size keeps the sums the same."""

Report = Callable[..., None]
"""Takes `round`, `mta` or `asr` by keyword."""


async def federate(task: Task, start: Reply, aggregator: Actor, clients: Pool, report: Report) -> None:
    """Take a run from where the aggregator opened it to its end."""
    world = world_of(task)
    opened: Opened = start.value
    model, evaluated = start.payload, task.run.kind == "run"

    async def score(round: int, parts: "asyncio.Future[list[Reply]]") -> None:
        tallies, seconds = zip(*(part.value for part in await parts), strict=True)
        measures = (await aggregator.call("score", round, list(tallies), sum(seconds))).value
        report(mta=measures["mta"], asr=measures["asr"])

    async with asyncio.TaskGroup() as background:
        unscored = {round: (await aggregator.call("unscored_model", round)).payload for round in opened.unscored}
        for round in range(opened.round + 1, world.federation.rounds + 2):
            last = round > world.federation.rounds
            # Evaluation queues behind the next round's training, and the checkpoint is written meanwhile.
            training = clients.submit([] if last else _training_jobs(task, world, round, model))
            for earlier, its_model in unscored.items():
                background.create_task(score(earlier, clients.submit(_evaluation_jobs(task, world, its_model))))
            if last:
                break
            _, updates = await asyncio.gather(aggregator.call("commit"), training)
            model = (await aggregator.call("step", *(update.payload for update in updates))).payload
            unscored = {round: model} if evaluated and world.federation.evaluates(round) else {}
            report(round=round)
    await aggregator.call("finish")


def _training_jobs(task: Task, world: World, round: int, model: Any) -> list[Job]:
    clients, attack = world.participants(round), world.attack
    held, benign = world.partition.clients, world.federation.client
    jobs = [
        Job(benign.draw(world.client_stream(round, c)).epochs * len(held[c]), "train", (task, round, c, model))
        for c, rank in clients.items()
        if rank is None
    ]
    if attackers := {client: rank for client, rank in clients.items() if rank is not None}:
        assert isinstance(attack, Campaign)
        for team in [attackers] if isinstance(attack, Coalition) else [dict([one]) for one in attackers.items()]:
            jobs.append(Job(attack.effort() * sum(len(held[c]) for c in team), "attack", (task, round, team, model)))
    for number, samples in enumerate(world.server_samples(round)):
        jobs.append(Job(max(benign.epochs) * len(samples), "train_for_server", (task, round, number, model)))
    return jobs


def _evaluation_jobs(task: Task, world: World, model: Any) -> list[Job]:
    starts = range(0, len(world.data.test.labels), EVALUATED_AT_ONCE)
    return [Job(0, "evaluate", (task, slice(start, start + EVALUATED_AT_ONCE), model)) for start in starts]


def length(task: Task) -> int:
    """Its rounds or, for pretraining, its epochs."""
    world = world_of(task)
    if task.run.kind != "pretrained":
        return world.federation.rounds
    recipe, samples = world.federation.pretrain.recipe, len(world.data.train.labels)
    return -(-recipe.steps(samples) // -(-samples // recipe.batch_size))


async def pretrain(task: Task, start: Reply, aggregator: Actor, clients: Pool, report: Report) -> None:
    progress = start.payload
    for epoch in range(start.value.round, length(task)):
        (reply,) = await clients.submit([Job(0, "pretrain", (task, epoch, progress))])
        await aggregator.call("step", progress := reply.payload)
        report(round=epoch + 1)
    await aggregator.call("finish")
