"""This checkout against an earlier one: the same weights, the speed, and the first waits.

    git worktree add ../earlier COMMIT
    python -m benchmarks.earlier ../earlier [--checks weights speed start help]

For the speed, use an idle machine. Each checkout trains in a process of its own, in turns.
"""

import argparse
import contextlib
import hashlib
import importlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent.parent
REPLAY = {"num_random_actions": 20, "start_training_timesteps": 40, "replay_capacity": 500}
PENDULUM, CARTPOLE = {"env_name": "Pendulum-v1"}, {"env_name": "CartPole-v1"}
ROLLOUTS = {"rollout_length": 32, "num_envs": 2}
STAGES = {"num_stack_frames": 3, "time_feature": True, "max_episode_steps": 20}
STATED = {"normalize_observations": False, "reward_scale": 1}  # so that neither is fitted
ONLINE = [
    *(
        {"agent": agent, **PENDULUM, **REPLAY}
        for agent in ("algae", "sac", "sac_v", "td3", "ddpg", "brisk")
    ),
    {"agent": "td3", "update_interval": 7, "normalize_rewards": True, **PENDULUM, **REPLAY},
    {"agent": "td7", "embedding_size": 16, "target_update_freq": 20, **PENDULUM, **REPLAY},
    *({"agent": agent, **CARTPOLE, **REPLAY} for agent in ("dqn", "c51", "ddpg", "brisk")),
    {"agent": "dqn", "n_step": 3, "prioritized": True, **CARTPOLE, **REPLAY},
    *({"agent": agent, **CARTPOLE, **ROLLOUTS} for agent in ("a2c", "reinforce", "prolonet")),
    {"agent": "ppo", "lr_schedule": "linear", **PENDULUM, **ROLLOUTS},
    {"agent": "tabular_q", "env_name": "FrozenLake-v1"},
    {"agent": "pdqn", "env_name": "tfrl/Platform-v0", **REPLAY},
    {"agent": "lenient_dqn", "env_name": "tfrl/CMOTP-v0", "num_envs": 2, "eval_max_steps": 5},
    # Each online loop with one environment and with several, and through every stage.
    {"agent": "ppo", **CARTPOLE, **ROLLOUTS, "num_envs": 1},
    {"agent": "ppo", **CARTPOLE, **ROLLOUTS, "num_envs": 4, "native_vector": True},
    {"agent": "ppo", **PENDULUM, **ROLLOUTS, **STAGES, "recurrent": True},
    {"agent": "sac", **PENDULUM, **REPLAY, **STAGES, "num_envs": 3},
    {"agent": "td3", **PENDULUM, **REPLAY, "num_envs": 2, "subprocess_envs": True},
    {"agent": "dqn", **CARTPOLE, **REPLAY, "num_envs": 4, "native_vector": True},
    {"agent": "dqn", **PENDULUM, **REPLAY, **STATED, "action_bins": 5},
    {"agent": "dqn", "env_name": "Taxi-v4", **REPLAY, **STATED, "num_envs": 2},
    {"agent": "dqn", "env_name": "ALE/Pong-v5", **REPLAY, "eval_max_steps": 5},
]
OFFLINE = [
    *({"agent": agent} for agent in ("bc", "td3_bc", "iql", "cql", "rebrac", "algae", "td7")),
    {"agent": "iql", **STAGES},
]
WARM_UP = {"num_random_actions": 300, "start_training_timesteps": 300}
SMALL_PPO = {"agent": "ppo", "hidden_sizes": "64,64"}
# The settings, by default on HalfCheetah-v4, and the steps of a round.
TIMED = {
    **{agent: ({"agent": agent, **WARM_UP}, 500) for agent in ("algae", "sac", "td3")},
    "dqn": ({"agent": "dqn", **CARTPOLE}, 2_048),
    "brisk": ({"agent": "brisk", "num_updates_per_env_step": 1 / 32}, 8_192),
    "ppo": ({**SMALL_PPO, "num_envs": 1, "rollout_length": 2_048}, 6_144),
    "ppo, 8 CartPoles": ({**SMALL_PPO, **CARTPOLE, "num_envs": 8, "rollout_length": 256}, 16_384),
    "ppo, 256 native CartPoles": (
        {**SMALL_PPO, **CARTPOLE, "num_envs": 256, "native_vector": True, "rollout_length": 32}
        | {"minibatch_size": 1_024, "num_epochs": 4},
        131_072,
    ),
    "td3_bc, offline": ({"agent": "td3_bc"}, 500),
}


def random_log(rows: int) -> dict:
    generator = np.random.default_rng(0)
    log = {name: generator.uniform(-1, 1, (rows, 3)) for name in ("observations", "actions")}
    log |= {"rewards": generator.normal(size=rows), "timeouts": np.arange(rows) % 10 == 9}
    return {"dataset": log, "action_low": -1, "action_high": 1}


def print_digests() -> None:
    import tfrl
    from tfrl.runs.checkpoints import load_checkpoint

    runs = [(tfrl.train_online, case) for case in ONLINE]
    runs += [(tfrl.train_offline, case | random_log(200)) for case in OFFLINE]
    short = {"max_timesteps": 256, "hidden_sizes": "16,16", "eval_episodes": 1, "quiet": True}
    for train, case in runs:
        with tempfile.TemporaryDirectory() as save_dir:
            run = train(**short | case, save_dir=save_dir)
            variables = list(load_checkpoint(run.directory))[1]["variables"]
        content = [(name, value.tobytes()) for name, value in sorted(variables.items())]
        name = f"{case['agent']} {case.get('env_name', 'offline')} x{case.get('num_envs', 1)}"
        print(name, hashlib.sha256(repr(content).encode()).hexdigest()[:12], flush=True)


def print_speeds(name: str) -> None:
    import tfrl

    (settings, steps), began = TIMED[name], time.perf_counter()

    def end_of_round(_: object) -> bool:
        nonlocal began
        print(steps / (time.perf_counter() - began), flush=True)
        finished = not sys.stdin.readline()
        began = time.perf_counter()
        return finished

    quiet = {"eval_interval": 0, "checkpoint_interval": 0, "eval_episodes": 1, "quiet": True}
    with tempfile.TemporaryDirectory() as save_dir, contextlib.suppress(BrokenPipeError):
        offline = "offline" in name
        task = random_log(10_000) if offline else {"env_name": "HalfCheetah-v4"}
        (tfrl.train_offline if offline else tfrl.train_online)(
            max_timesteps=10**8,
            log_interval=steps,
            save_dir=save_dir,
            callbacks=[end_of_round],
            **quiet | task | settings,
        )


def start(checkout: Path, task: str) -> subprocess.Popen:
    """This file, on that checkout's tfrl."""
    return subprocess.Popen(
        [sys.executable, "-P", __file__, str(checkout), f"--play={task}"],
        env=os.environ | {"PYTHONPATH": str(checkout)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def compare_weights(earlier: Path) -> bool:
    processes = [start(checkout, "weights") for checkout in (HERE, earlier)]
    now, then = (process.communicate()[0].splitlines() for process in processes)
    different = [line for line, other in zip(now, then, strict=True) if line != other]
    print(f"{len(now) - len(different)} of {len(now)} runs have the same bits.", *different)
    return not different and len(now) == len(ONLINE) + len(OFFLINE)


def compare_speeds(earlier: Path, rounds: int, timed: list[str]) -> None:
    for name in timed:
        with start(HERE, name) as now, start(earlier, name) as then:
            speeds: dict[subprocess.Popen, list[float]] = {now: [], then: []}
            for process in speeds:
                process.stdout.readline()  # the first round compiles
            for index in range(rounds):
                for process in (now, then) if index % 2 else (then, now):
                    print(file=process.stdin, flush=True)
                    speeds[process].append(float(process.stdout.readline()))
            for process in speeds:
                process.communicate()
        ratios = sorted(np.divide(*speeds.values()))
        print(
            f"{name}: {statistics.median(speeds[now]):.0f} steps a second, "
            f"{statistics.median(ratios):.3f} times the earlier "
            f"({ratios[0]:.2f} to {ratios[-1]:.2f})",
            flush=True,
        )


def seconds_to_start(checkout: Path) -> float:
    """From the command to the line that `brisk` logs at step 2,000."""
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--agent=brisk", "--env_name=HalfCheetah-v4", "--num_updates_per_env_step=0.03125"]
        flags += ["--log_interval=2000", f"--save_dir={folder}", "--run_name=run", "--quiet"]
        log, began = Path(folder, "run", "metrics.jsonl"), time.perf_counter()
        command = [sys.executable, "-m", "binaries.train_online", *flags]
        with subprocess.Popen(command, cwd=checkout, env=os.environ | {"PYTHONPATH": "."}) as run:
            while not (log.exists() and log.stat().st_size):
                assert run.poll() is None, "the run has failed"
                time.sleep(0.02)
            run.kill()
            return time.perf_counter() - began


def compare_starts(earlier: Path, rounds: int) -> None:
    now, then = np.transpose([[*map(seconds_to_start, (HERE, earlier))] for _ in range(rounds)])
    ratios = sorted(now / then)
    print(
        f"brisk reaches step 2,000 in {statistics.median(now):.1f} s, "
        f"{statistics.median(ratios):.3f} of the earlier ({ratios[0]:.2f} to {ratios[-1]:.2f})"
    )


def time_help(rounds: int) -> None:
    commands = ["-m", "binaries.train_online", "--agent=td7", "--help"], ["-c", "import tensorflow"]
    seconds = np.zeros((rounds, 2))
    for index in np.ndindex(seconds.shape):
        began = time.perf_counter()
        subprocess.run([sys.executable, *commands[index[1]]], capture_output=True, check=True)
        seconds[index] = time.perf_counter() - began
    asking, importing = np.median(seconds, axis=0)
    print(f"--help takes {asking:.2f} s, and importing TensorFlow {importing:.2f} s.")


CHECKS = ["weights", "speed", "start", "help"]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("earlier", type=Path)
    parser.add_argument("--checks", nargs="+", choices=CHECKS, default=CHECKS)
    parser.add_argument("--timed", nargs="+", choices=list(TIMED), default=list(TIMED))
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--play", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.play:
        # The earlier checkout may have it elsewhere.
        moved = (given.earlier / "tfrl" / "commands").is_dir()
        process = importlib.import_module("tfrl.commands.process" if moved else "tfrl.process")

        assert Path(process.__file__).is_relative_to(given.earlier), "another tfrl is installed"
        process.set_up_tensorflow()
        print_digests() if given.play == "weights" else print_speeds(given.play)
    else:
        earlier = given.earlier.resolve()
        same = "weights" not in given.checks or compare_weights(earlier)
        if "speed" in given.checks:
            compare_speeds(earlier, given.rounds, given.timed)
        if "start" in given.checks:
            compare_starts(earlier, given.rounds)
        if "help" in given.checks:
            time_help(given.rounds)
        sys.exit(not same)
