"""Steps a second of whole training loops on HalfCheetah-v4, against SBX and Stable-Baselines3.

    python -m venv .venv-peers && .venv-peers/bin/pip install -r benchmarks/peers.txt
    .venv/bin/python -m benchmarks.speed --peers=.venv-peers/bin/python

Each contender trains in a process of its own and pauses after every round, so the rounds
interleave and only one runs at a time. Use an idle machine, and trust only the ratios.

A variant of tfrl is a contender too, as in `--contenders tfrl:sac tfrl-100k:sac tfrl-1M:sac`. So
is another commit, as in `--earlier=CHECKOUT --contenders tfrl:sac earlier:sac`.
"""

import argparse
import contextlib
import importlib
import statistics
import subprocess
import sys
import tempfile
import time

CONTENDERS = ["tfrl:sac", "sbx:sac", "stable_baselines3:sac", "tfrl:td3", "sbx:td3"]
VARIANTS = {
    "tfrl": {},
    "tfrl-bfloat16": {"bfloat16": True},
    "tfrl-100k": {"replay_capacity": 100_000},  # these two begin with a full buffer
    "tfrl-1M": {"replay_capacity": 1_000_000},
}
ENV_NAME, HIDDEN_SIZES, BATCH_SIZE, LEARNING_RATE, WARM_UP = (
    "HalfCheetah-v4",
    [256, 256],
    256,
    3e-4,
    300,
)


class Rounds:
    """Called at the end of each round: reports its speed, then waits for the next turn."""

    def __init__(self, steps: int) -> None:
        self._steps = steps
        self._began = time.perf_counter()

    def __call__(self, *_: object) -> bool:
        print("speed", self._steps / (time.perf_counter() - self._began), flush=True)
        finished = not sys.stdin.readline()
        self._began = time.perf_counter()
        return finished


def train_in_rounds(function: str, steps: int, **settings: object) -> None:
    """tfrl's side of a comparison. Like the peers, it neither evaluates nor saves."""
    import tfrl
    from tfrl.commands import cli

    own = {"max_timesteps": 10**8, "log_interval": steps, "eval_episodes": 1, "quiet": True}
    own |= {"eval_interval": 0, "checkpoint_interval": 0, "callbacks": [Rounds(steps)]}
    with tempfile.TemporaryDirectory() as save_dir:  # and with the commands' thread settings
        cli.run(lambda _: getattr(tfrl, function)(**own | settings, save_dir=save_dir))


def train_tfrl(variant: str, agent: str, steps: int) -> None:
    if "replay_capacity" in VARIANTS[variant]:
        from benchmarks.upkeep import start_with_full_buffers
        from tfrl.commands import process

        process.set_up_tensorflow()
        start_with_full_buffers()
    train_in_rounds(
        "train_online",
        steps,
        env_name=ENV_NAME,
        agent=agent,
        hidden_sizes=HIDDEN_SIZES,
        sample_batch_size=BATCH_SIZE,
        actor_lr=LEARNING_RATE,
        critic_lr=LEARNING_RATE,
        num_random_actions=WARM_UP,
        start_training_timesteps=WARM_UP,
        **VARIANTS[variant],
    )


def train_peer(library: str, agent: str, steps: int) -> None:
    import numpy as np
    from stable_baselines3.common.noise import NormalActionNoise

    model = getattr(importlib.import_module(library), agent.upper())(
        "MlpPolicy",
        ENV_NAME,
        policy_kwargs={"net_arch": HIDDEN_SIZES},
        batch_size=BATCH_SIZE,
        learning_rate=LEARNING_RATE,
        learning_starts=WARM_UP,
        train_freq=1,
        gradient_steps=1,
        action_noise=NormalActionNoise(np.zeros(6), np.full(6, 0.1)) if agent == "td3" else None,
        seed=0,
    )
    rounds = Rounds(steps)
    model.learn(10**9, callback=lambda *_: bool(model.num_timesteps % steps) or not rounds())


def next_speed(process: subprocess.Popen) -> float:
    for line in process.stdout:
        if line.startswith("speed "):
            return float(line.split()[1])
    raise SystemExit(f"{process.args} failed")


def compare(
    module: list[str], peers: str, contenders: list[str], rounds: int, earlier: str | None = None
) -> None:
    """Runs `module`, with its flags, once for each contender."""
    speeds: dict[str, list[float]] = {name: [] for name in contenders}
    with contextlib.ExitStack() as closing:
        processes = {}
        for name in contenders:
            own = name.replace("earlier:", "tfrl:")
            python = sys.executable if own.startswith("tfrl") else peers
            process = subprocess.Popen(
                [python, "-m", *module, f"--play={own}"],
                cwd=None if own == name else earlier,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            processes[name] = closing.enter_context(process)
        for process in processes.values():
            next_speed(process)  # the first round warms up and compiles
        for _ in range(rounds):
            for name, process in processes.items():
                print(file=process.stdin, flush=True)
                speeds[name].append(next_speed(process))
        for process in processes.values():
            process.communicate()

    for name, own in speeds.items():
        library, agent = name.split(":")
        line = f"{name:24}{statistics.median(own):6.0f} steps/s  {[round(s) for s in own]}"
        if library != "tfrl":
            ratios = [a / b for a, b in zip(speeds[f"tfrl:{agent}"], own, strict=True)]
            line += f"  tfrl is {statistics.median(ratios):.2f}x"
            line += f" ({min(ratios):.2f} to {max(ratios):.2f})"
        print(line)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", help="the Python that has the peers")
    parser.add_argument("--earlier", help="a checkout of another commit")
    parser.add_argument("--contenders", nargs="+", default=CONTENDERS)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=500, help="in a round")
    parser.add_argument("--play", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.play is None:
        module = ["benchmarks.speed", f"--steps={arguments.steps}"]
        compare(module, arguments.peers, arguments.contenders, arguments.rounds, arguments.earlier)
    else:
        train = train_tfrl if arguments.play.startswith("tfrl") else train_peer
        train(*arguments.play.split(":"), arguments.steps)
