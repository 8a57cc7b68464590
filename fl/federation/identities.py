"""The ids under which a defense sees the clients."""

from dataclasses import dataclass

from fl.attack import Campaign, Threat
from fl.randomness import Stream

_ID_BITS = 53
"""So that a float still holds an id exactly. Two of 10,000 ids are equal in one run of 180 million."""


@dataclass(frozen=True)
class Identities:
    """Clients go by their own numbers, unless the attackers take new ids.

    Then every id, an honest client's too, is a random number, so that neither its value nor its order tells anything.
    """

    attack: Threat
    clients: int
    seed: int

    @property
    def are_hidden(self) -> bool:
        return isinstance(self.attack, Campaign) and self.attack.changes_ids

    def id_of(self, identity: int) -> int:
        """An *identity* is a client's number or, from `clients` up, one that an attacker has made up."""
        if not self.are_hidden:
            return identity
        return Stream.of(self.seed, "id", identity).seed % 2**_ID_BITS

    def of_attackers(self, round: int, attackers: list[int], attack_counts: dict[str, int]) -> dict[int, int]:
        """The id of each of the round's attackers. It adds this round to `attack_counts`, their rounds so far."""
        ids = {}
        for place, client in enumerate(attackers):
            ids[client] = self.id_of(self._identity(round, place, client, attack_counts))
        return ids

    def _identity(self, round: int, place: int, client: int, attack_counts: dict[str, int]) -> int:
        attack = self.attack
        assert isinstance(attack, Campaign)
        if attack.sybils:
            earlier_rounds = attack.turn(round) or 0
            return self.clients + (earlier_rounds * attack.budget + place) % attack.sybils
        if attack.reset_after:
            earlier_attacks = attack_counts.get(str(client), 0)
            attack_counts[str(client)] = earlier_attacks + 1
            return client + self.clients * (1 + earlier_attacks // attack.reset_after)
        return client
