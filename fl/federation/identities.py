"""How clients appear to a defense.

A *client* is a number from 0, which the simulation alone knows. An *identity* is a client's number or, from the count
of clients up, one that an attacker has made up. An *id* is what the defense sees of an identity.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from fl.attack import Campaign, Threat
from fl.randomness import Stream

_ID_BITS = 53
"""So that a float still holds an id exactly. Two of 10,000 ids are equal in one run of 180 million."""


@dataclass(frozen=True)
class Identities:
    attack: Threat
    clients: int
    seed: int

    @property
    def are_hidden(self) -> bool:
        """Whether attackers make identities up. Then all ids are random, so that no value or order tells anything."""
        return isinstance(self.attack, Campaign) and self.attack.changes_ids

    def id_of(self, identity: int) -> int:
        if not self.are_hidden:
            return identity
        return Stream.of(self.seed, "id", identity).seed % 2**_ID_BITS

    def of_attacker(self, round: int, place: int, client: int, attack_counts: Mapping[str, int]) -> int:
        """The identity of the round's attacker at that place. `attack_counts` has each client's earlier attacks."""
        attack = self.attack
        assert isinstance(attack, Campaign)
        if attack.sybils:
            earlier_submissions = (attack.turn(round) or 0) * attack.budget + place
            return self.clients + earlier_submissions % attack.sybils
        if attack.reset_after:
            resets = attack_counts.get(str(client), 0) // attack.reset_after
            return client + self.clients * (1 + resets)
        return client

    def claims_size_of(self, identity: int, client: int) -> int:
        """The client whose sample count it claims. Sybils have one client's data, and equal counts would show it."""
        if isinstance(self.attack, Campaign) and self.attack.sybils and identity >= self.clients:
            return int(Stream.of(self.seed, "claimed size", identity).rng().integers(self.clients))
        return client
