"""Updates a second of the offline agents, against d3rlpy with the same settings.

    python -m venv .venv-d3rlpy && .venv-d3rlpy/bin/pip install d3rlpy==2.8.1
    .venv/bin/python -m benchmarks.offline_speed --peers=.venv-d3rlpy/bin/python

The rounds interleave as in benchmarks/speed.py. The data is random, in HalfCheetah's shape.
"""

import argparse
import sys

import numpy as np

from benchmarks.speed import Rounds, compare, train_in_rounds

STEPS = {"td3_bc": 500, "iql": 500, "cql": 40, "rebrac": 100, "discrete_cql": 1_500}  # a round
ROWS = 100_000


def random_log(agent: str) -> dict[str, np.ndarray]:
    generator = np.random.default_rng(0)
    actions = generator.uniform(-1, 1, (ROWS, 6)).astype(np.float32)
    return {
        "observations": generator.normal(size=(ROWS, 17)).astype(np.float32),
        "actions": actions.argmax(axis=1) if agent == "discrete_cql" else actions,
        "rewards": generator.normal(size=ROWS).astype(np.float32),
        "terminals": np.zeros(ROWS, np.float32),
        "timeouts": np.float32(np.arange(ROWS) % 1000 == 999),
    }


def train_tfrl(agent: str) -> None:

    settings = {"action_low": -1, "action_high": 1}
    if agent == "discrete_cql":  # d3rlpy's defaults
        settings = {"hidden_sizes": (256, 256), "sample_batch_size": 32, "conservative_weight": 1}
        settings |= {"critic_lr": 6.25e-5, "weight_penalty": 0, "max_timesteps": 10**6}
    train_in_rounds(
        "train_offline", STEPS[agent], dataset=random_log(agent), agent=agent, **settings
    )


def train_d3rlpy(agent: str) -> None:
    import d3rlpy
    from d3rlpy import algos

    def networks(depth: int, **critic: bool) -> dict[str, object]:
        encoder = d3rlpy.models.VectorEncoderFactory
        return {
            "actor_encoder_factory": encoder([256] * depth),
            "critic_encoder_factory": encoder([256] * depth, **critic),
        }

    scaled = {"observation_scaler": d3rlpy.preprocessing.StandardObservationScaler()}
    config = {
        "td3_bc": lambda: algos.TD3PlusBCConfig(batch_size=256, **networks(2), **scaled),
        "iql": lambda: algos.IQLConfig(batch_size=256, **networks(2), **scaled),
        "cql": lambda: algos.CQLConfig(
            batch_size=256, n_action_samples=10, alpha_learning_rate=0, **networks(3), **scaled
        ),
        "rebrac": lambda: algos.ReBRACConfig(batch_size=1024, **networks(3, use_layer_norm=True)),
        "discrete_cql": lambda: algos.DiscreteCQLConfig(**scaled),
    }[agent]()
    rounds = Rounds(STEPS[agent])

    def pause(algo: object, epoch: int, step: int) -> None:
        if step % STEPS[agent] == 0 and rounds():
            sys.exit()

    config.create().fit(
        d3rlpy.dataset.MDPDataset(**random_log(agent)),
        n_steps=10**6,
        n_steps_per_epoch=10**6,
        logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
        show_progress=False,
        callback=pause,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", help="the Python that has d3rlpy")
    parser.add_argument("--agents", nargs="+", default=list(STEPS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--play", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.play is None:
        contenders = [f"{who}:{agent}" for agent in arguments.agents for who in ("tfrl", "d3rlpy")]
        compare(["benchmarks.offline_speed"], arguments.peers, contenders, arguments.rounds)
    else:
        library, agent = arguments.play.split(":")
        (train_tfrl if library == "tfrl" else train_d3rlpy)(agent)
