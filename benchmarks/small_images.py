"""Each pixel agent on the tests' image task, in which the best return is 10 and chance gets 0.

python -m benchmarks.small_images [--seeds 0 1 2]
"""

import argparse
import json

from benchmarks.learning import score
from tfrl.commands import cli

COMMON = {"hidden_sizes": 32, "image_features": 16, "discount": 0, "eval_interval": 0}
REPLAY = {"sample_batch_size": 16, "num_random_actions": 500, "start_training_timesteps": 50}
REPLAY |= {"replay_capacity": 2_000, "max_timesteps": 1_500}
ROLLOUTS = {"num_envs": 8, "rollout_length": 8, "max_timesteps": 4_000, "shared_network": True}
ROLLOUTS |= {"optimizer": "adam", "learning_rate": 3e-3, "lr_schedule": "linear"}
VALUES = REPLAY | {"learning_rate": 1e-3, "target_update_freq": 50}
CONTINUOUS = REPLAY | {"actor_lr": 3e-4, "critic_lr": 3e-3}
CONTINUOUS |= {"env_kwargs": json.dumps({"discrete": False})}
SETTINGS = {
    "ppo": ROLLOUTS | {"num_epochs": 2},
    "a2c": ROLLOUTS,
    "dqn": VALUES,
    "c51": VALUES,
    "ddpg": CONTINUOUS,
    "td3": CONTINUOUS,
    "sac": CONTINUOUS | {"temperature": 0.01},
}


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    seeds = parser.parse_args().seeds
    for agent, own in SETTINGS.items():
        settings = COMMON | own | {"agent": agent, "env_name": "tests.toys:Spot-v0"}
        command = ["train_online", *(f"--{name}={value}" for name, value in settings.items())]
        returns = [score(command, seed, 100, None)["mean_return"] for seed in seeds]
        print(agent, *(f"{value:.2f}" for value in returns), end="; ", flush=True)
    print()


if __name__ == "__main__":
    cli.run(main)
