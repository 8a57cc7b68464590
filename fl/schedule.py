"""Who takes part in a round. Nothing here knows of the defense, so every defense meets the same clients."""

from fl.attack import Campaign, Threat
from fl.randomness import Stream


def attacker_pool(attack: Threat, clients: int, world: Stream) -> list[int]:
    if not isinstance(attack, Campaign):
        return []
    if isinstance(attack.pool, int):
        return world.sub("pool").rng().permutation(clients)[: attack.pool].tolist()
    return list(attack.pool)


def participants(attack: Threat, clients: int, per_round: int, round: int, world: Stream) -> dict[int, int | None]:
    """The round's clients by rising id, each with its rank in the pool if it attacks.

    All are taken from the front of one shuffle, so an attack changes as few of them as it can.
    """
    order = world.sub("schedule", round).rng().permutation(clients).tolist()
    if not isinstance(attack, Campaign) or (turn := attack.turn(round)) is None:
        return dict.fromkeys(sorted(order[:per_round]))
    pool = attacker_pool(attack, clients, world)
    ranks = {client: rank for rank, client in enumerate(pool)}
    if attack.takes_turns:
        attackers = [pool[(turn * attack.budget + seat) % len(pool)] for seat in range(attack.budget)]
    else:
        attackers = [client for client in order if client in ranks][: attack.budget]
    honest = [client for client in order if client not in ranks][: per_round - attack.budget]
    return {client: ranks.get(client) for client in sorted(attackers + honest)}


def aliases(attack: Threat, clients: int, round: int, attackers: list[int], attacks: dict[str, int]) -> dict[int, int]:
    """The ids, from `clients` up, under which attackers appear in place of their own.

    `attacks` counts each one's rounds of attack so far, and is updated.
    """
    if not isinstance(attack, Campaign) or (turn := attack.turn(round)) is None:
        return {}
    found = {}
    for seat, client in enumerate(attackers):
        if attack.sybils:
            found[client] = clients + (turn * attack.budget + seat) % attack.sybils
        elif attack.reset_after:
            attacks[str(client)] = (earlier := attacks.get(str(client), 0)) + 1
            found[client] = client + clients * (1 + earlier // attack.reset_after)
    return found
