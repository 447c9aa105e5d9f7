"""From an environment's rewards to those that an agent learns from."""

import numpy as np

from tfrl.types import Transition


def learned_rewards(rows: Transition, players: tuple[int, ...], clip: bool) -> Transition:
    """With `players`, rewards get a last axis: each one's own in a team, or else the same."""
    extras, reward = dict(rows.extras), rows.reward
    own = extras.pop("player_rewards", reward[..., None])
    reward = np.broadcast_to(own, reward.shape + players) if players else reward
    return rows.replace(reward=np.sign(reward) if clip else reward, extras=extras)
