"""Regenerates a D4RL medium data set by playing the policy that its file holds, in the v4 task.

    python -m benchmarks.regenerate ~/.d4rl/datasets/hopper_medium-v2.hdf5 Hopper-v4 hopper.hdf5

Even a cut-down copy of a `*_medium-v2.hdf5` holds the policy. The result is like D4RL's data but is
not D4RL's data, and scores on it should say so.
"""

import argparse

import gymnasium
import h5py
import numpy as np

FIELDS = "observations", "actions", "rewards", "next_observations", "terminals", "timeouts"


def behaviour_policy(path: str, generator: np.random.Generator):
    with h5py.File(path) as file:
        layers = {
            name: (group["weight"][()], group["bias"][()])
            for name, group in file["metadata/policy"].items()
            if isinstance(group, h5py.Group)
        }

    def layer(name: str, inputs: np.ndarray) -> np.ndarray:
        weight, bias = layers[name]
        return weight[:, : len(inputs)] @ inputs + bias  # Ant's other inputs are all zero

    def act(observation: np.ndarray) -> np.ndarray:
        hidden = layer("fc1", layer("fc0", observation.astype(np.float32)).clip(0)).clip(0)
        deviation = np.exp(layer("last_fc_log_std", hidden).clip(-20, 2))
        return np.tanh(generator.normal(layer("last_fc", hidden), deviation))

    return act


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("source", "env_name", "output"):
        parser.add_argument(name)
    parser.add_argument("--steps", type=int, default=1_000_000)
    arguments = parser.parse_args()

    act = behaviour_policy(arguments.source, np.random.default_rng(1))
    env = gymnasium.make(arguments.env_name)
    observation, _ = env.reset(seed=0)
    rows = []
    for _ in range(arguments.steps):
        action = act(observation)
        following, reward, terminated, truncated, _ = env.step(action)
        rows.append((observation, action, reward, following, terminated, truncated))
        observation = env.reset()[0] if terminated or truncated else following
    with h5py.File(arguments.output, "w") as file:
        for field, values in zip(FIELDS, zip(*rows, strict=True), strict=True):
            file[field] = np.array(values, bool if field in FIELDS[-2:] else np.float32)
