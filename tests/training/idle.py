"""The agent for tests that any loop would pass. A run of it takes half the time of `Probe`'s."""

from tests.toys import Probe

IDLE = "tests.training.idle:Idle"


class Idle(Probe):
    """Learns nothing, and is on-policy so that there is no replay to trace."""

    on_policy, needs = True, ()

    def update(self, batch, seed):
        return {"loss": 0.0}
