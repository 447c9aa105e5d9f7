"""Trains SAC on a custom environment, then uses the policy.

python examples/own_environment.py
"""

import gymnasium
import numpy as np

import tfrl


class Heater(gymnasium.Env):
    """Hold a room at 21 degrees with a heater of 0 to 5 kW."""

    observation_space = gymnasium.spaces.Box(-50, 100, (1,))
    action_space = gymnasium.spaces.Box(0, 5, (1,))

    def __init__(self, outside: float = 5.0) -> None:
        self.outside = outside

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        # Drawing from np_random alone is what lets a run resume inside an episode.
        self.degrees = self.np_random.uniform(10, 30)
        return np.float32([self.degrees]), {}

    def step(self, action: np.ndarray) -> tuple:
        self.degrees += float(action[0]) - 0.2 * (self.degrees - self.outside)
        error = abs(self.degrees - 21)
        return np.float32([self.degrees]), -error, False, False, {"is_success": error < 1}


gymnasium.register("Heater-v0", Heater, max_episode_steps=20)

if __name__ == "__main__":
    run = tfrl.train_online(
        "Heater-v0",
        agent="sac",
        normalize_observations=True,
        hidden_sizes=[32, 32],
        discount=0.8,
        actor_lr=3e-3,
        critic_lr=3e-3,
        num_random_actions=500,
        start_training_timesteps=500,
        eval_interval=500,
        max_timesteps=5_000,
        callbacks=[lambda record: record.get("eval/info/is_success") == 1],  # stop when solved
    )
    policy = tfrl.load_policy(run.directory)
    for degrees in (15, 21, 27):
        print(f"At {degrees} degrees: {policy([degrees])[0]:.1f} kW")
