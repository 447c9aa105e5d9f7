"""Steps a second of PPO, DQN and hindsight SAC, against Stable-Baselines3 with the same settings.

    .venv/bin/python -m benchmarks.classic_speed --peers=.venv-peers/bin/python

The peers' environment and the interleaved rounds are those of benchmarks/speed.py.
"""

import argparse
import math

from benchmarks.speed import Rounds, compare, train_in_rounds

# The steps in a round of the peer's, which are whole rollouts and intervals. tfrl's rounds have so
# many times more, so that both take about as long and meet as much disturbance.
ROUNDS = {
    "ppo": (4_096, 5),
    "dqn": (4_096, 2),
    "pong": (1_024, 2),
    "native_pong": (1_024, 2),
    "native": (131_072, 5),
    "hindsight": (500, 2),
}
MAZE = "gymnasium_robotics:PointMaze_UMaze-v3"

# Where the presets differ from what the peer gets below.
OURS = {
    "ppo": {
        "env_name": "HalfCheetah-v4",
        "agent": "ppo",
        "hidden_sizes": [64, 64],
        "activation": "tanh",
        "initial_log_std": 0,
        "rollout_length": 2_048,
        "num_epochs": 10,
        "minibatch_size": 64,
        "normalize_observations": False,
        "normalize_rewards": False,
    },
    "dqn": {
        "env_name": "CartPole-v1",
        "agent": "dqn",
        "double": False,
        "reward_scale": 1,
        "num_envs": 1,
        "hidden_sizes": [256, 256],
        "n_step": 1,
        "learning_rate": 2.3e-3,
        "lr_schedule": "constant",
        "update_interval": 256,
        "num_updates_per_env_step": 0.5,
        "target_update_freq": 128,
        "final_epsilon": 0.04,
        "xla": False,
    },
    "pong": {"env_name": "PongNoFrameskip-v4", "agent": "ppo"},
    "native_pong": {
        "env_name": "ALE/Pong-v5",
        "env_kwargs": {"repeat_action_probability": 0.0},
        "agent": "ppo",
        "native_vector": True,
    },
    "native": {
        "env_name": "CartPole-v1",
        "agent": "ppo",
        "native_vector": True,
        "num_envs": 256,
        "hidden_sizes": [64, 64],
        "activation": "tanh",
        "rollout_length": 32,
        "num_epochs": 4,
        "minibatch_size": 1_024,
    },
    "hindsight": {
        "env_name": MAZE,
        "agent": "sac",
        "hindsight_goals": 4,
        "num_random_actions": 400,
        "start_training_timesteps": 400,
    },
}
VARIANTS = {"tfrl": {}, "tfrl-4096": {"num_envs": 4_096}}


def train_tfrl(variant: str, case: str) -> None:
    train_in_rounds("train_online", math.prod(ROUNDS[case]), **OURS[case] | VARIANTS[variant])


def train_peer(case: str) -> None:
    import ale_py  # noqa: F401
    from stable_baselines3 import DQN, PPO, SAC, HerReplayBuffer
    from stable_baselines3.common.env_util import make_atari_env, make_vec_env
    from stable_baselines3.common.vec_env import VecFrameStack

    if case == "ppo":
        model = PPO("MlpPolicy", "HalfCheetah-v4", n_steps=2_048, n_epochs=10, batch_size=64)
    elif case in ("pong", "native_pong"):
        envs = VecFrameStack(make_atari_env("PongNoFrameskip-v4", 8, seed=0), 4)
        model = PPO("CnnPolicy", envs, n_steps=128, n_epochs=4, batch_size=256, clip_range=0.1)
    elif case == "native":
        envs = make_vec_env("CartPole-v1", 256, seed=0)
        model = PPO("MlpPolicy", envs, n_steps=32, n_epochs=4, batch_size=1_024)
    elif case == "hindsight":
        model = SAC(
            "MultiInputPolicy", MAZE, replay_buffer_class=HerReplayBuffer, learning_starts=400
        )
    else:
        model = DQN(
            "MlpPolicy",
            "CartPole-v1",
            policy_kwargs={"net_arch": [256, 256]},
            learning_rate=2.3e-3,
            batch_size=64,
            buffer_size=100_000,
            learning_starts=1_000,
            train_freq=256,
            gradient_steps=128,
            target_update_interval=256,
            exploration_fraction=8_000 / 10**7,
            exploration_final_eps=0.04,
        )
    steps, _ = ROUNDS[case]
    rounds = Rounds(steps)
    model.learn(10**7, callback=lambda *_: bool(model.num_timesteps % steps) or not rounds())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", help="the Python that has the peers")
    parser.add_argument("--earlier", help="a checkout of another commit, in the peer's place")
    parser.add_argument("--cases", nargs="+", default=list(ROUNDS))
    parser.add_argument("--contenders", nargs="+", help="as in tfrl:native tfrl-4096:native")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--play", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.play is None:
        libraries = "tfrl", "earlier" if arguments.earlier else "stable_baselines3"
        contenders = [f"{library}:{case}" for case in arguments.cases for library in libraries]
        contenders = arguments.contenders or contenders
        module = ["benchmarks.classic_speed"]
        compare(module, arguments.peers, contenders, arguments.rounds, arguments.earlier)
    else:
        library, case = arguments.play.split(":")
        train_tfrl(library, case) if library in VARIANTS else train_peer(case)
