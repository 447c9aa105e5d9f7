"""Minutes until an evaluation on HalfCheetah-v4 reaches a score, against SBX's SAC.

    python -m benchmarks.time_to_score --peers=.venv-peers/bin/python

With `--picture FILE.png --minutes M -- --agent=brisk`, it draws return against minutes instead,
also for Stable-Baselines3's SAC. Flags after `--` take the place of tfrl's quick settings. The
peers have RL Baselines3 Zoo's, and `benchmarks.speed` says how to install them. The libraries run
in turn, so use an idle machine. Start-up counts for all. Evaluations and checkpoints count only
against tfrl.
"""

import argparse
import dataclasses
import importlib
import itertools
import math
import statistics
import subprocess
import sys
import tempfile
import time

ENV_NAME, EVAL_INTERVAL, EVAL_EPISODES, PEER_WARM_UP = "HalfCheetah-v4", 5_000, 10, 10_000
LABELS = {
    "tfrl": "brisk in tfrl",
    "sbx": "SAC in SBX",
    "stable_baselines3": "SAC in Stable-Baselines3",
}


class Race:
    """Told each evaluation: ends the run at the score, or once its minutes are used up."""

    def __init__(self, score: float, limit: float) -> None:
        self._score, self._limit = score, limit
        self.began = time.perf_counter()

    def over(self, step: int, score: float) -> bool:
        minutes = (time.perf_counter() - self.began) / 60
        print(f"  step {step:,}, {minutes:.1f} min: {score:.0f}", file=sys.stderr, flush=True)
        print("point", minutes, score, flush=True)
        if minutes <= self._limit and score >= self._score:
            print("reached", minutes, flush=True)
        return minutes > self._limit or score >= self._score


def train_tfrl(race: Race, seed: int, flags: list[str]) -> None:
    from tfrl.commands import cli, process
    from tfrl.training.resolution import ONLINE

    def stop(record: dict) -> bool:
        score = record.get("eval/average returns")
        return score is not None and race.over(record["step"], score)

    with tempfile.TemporaryDirectory() as save_dir:
        command = ["train_online", f"--env_name={ENV_NAME}", f"--seed={seed}", "--quiet"]
        command += [f"--eval_interval={EVAL_INTERVAL}", f"--eval_episodes={EVAL_EPISODES}"]
        request = cli.parse_training_flags([*command, f"--save_dir={save_dir}", *flags], "", ONLINE)
        process.set_up_tensorflow()
        from tfrl.training.functions import train

        train(dataclasses.replace(request, callbacks=[stop]))


def train_peer(race: Race, seed: int, library: str) -> None:
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    model = importlib.import_module(library).SAC(
        "MlpPolicy", ENV_NAME, learning_starts=PEER_WARM_UP, seed=seed
    )
    envs = make_vec_env(ENV_NAME, EVAL_EPISODES, seed + 1)

    def go_on(*_: object) -> bool:
        if model.num_timesteps % EVAL_INTERVAL:
            return True
        paused = time.perf_counter()
        score, _ = evaluate_policy(model, envs, EVAL_EPISODES)
        race.began += time.perf_counter() - paused
        return not race.over(model.num_timesteps, score)

    model.learn(10**9, callback=go_on)


def output_of(python: str, library: str, seed: int, limit: float, *more: str) -> list[str]:
    own = [f"--play={library}", f"--seed={seed}", f"--limit={limit}", *more]
    command = [python, "-m", "benchmarks.time_to_score", *own, *sys.argv[1:]]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.split()


def draw(path: str, peers: str, seeds: list[int], limit: float) -> None:
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(6.4, 2.8), layout="constrained")
    for seed, (index, library) in itertools.product(seeds, enumerate(LABELS)):
        python = sys.executable if library == "tfrl" else peers
        words = output_of(python, library, seed, limit, "--score=inf")
        points = [words[at + 1 : at + 3] for at, word in enumerate(words) if word == "point"]
        minutes, scores = zip(*(map(float, point) for point in points), strict=True)
        label = LABELS[library] if seed == seeds[0] else None
        axes.plot(minutes, scores, color=f"C{index}", label=label)
    axes.set(title=ENV_NAME, xlabel="minutes", ylabel="evaluation return", xlim=(0, limit))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(frameon=False, loc="outside lower center", ncols=len(LABELS))
    figure.savefig(path, dpi=110)


def minutes_of(python: str, library: str, seed: int, limit: float) -> tuple[float, bool]:
    """The run's minutes and whether it got there. If it did not, they are the limit."""
    words = output_of(python, library, seed, limit)
    reached = "reached" in words
    minutes = float(words[words.index("reached") + 1]) if reached else limit
    print(f"{library}, seed {seed}: {'' if reached else 'over '}{minutes:.1f} minutes", flush=True)
    return minutes, reached


def compare(peers: str, seeds: list[int], limit: float, patience: float) -> None:
    runs = []
    for seed in seeds:
        own = minutes_of(sys.executable, "tfrl", seed, limit)
        runs.append((own, minutes_of(peers, "sbx", seed, min(limit, patience * own[0]))))
    for name, own_runs in zip(["tfrl", "SBX"], zip(*runs, strict=True), strict=True):
        minutes, reached = zip(*own_runs, strict=True)
        bound = "" if all(reached) else "at least "
        print(f"Median of {name}: {bound}{statistics.median(minutes):.1f} minutes")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", required=True, help="the Python that has SBX")
    parser.add_argument("--score", type=float, default=8_000)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--minutes", type=float, default=90, help="after which a run gives up")
    parser.add_argument(
        "--patience", type=float, default=math.inf, help="SBX gives up at this many times tfrl's"
    )
    parser.add_argument("--picture", help="the file to draw the curves in")
    parser.add_argument("flags", nargs="*", default=["--config=examples/quick_halfcheetah.toml"])
    parser.add_argument("--limit", type=float, help=argparse.SUPPRESS)
    parser.add_argument("--play", help=argparse.SUPPRESS)
    parser.add_argument("--seed", type=int, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.play == "tfrl":
        train_tfrl(Race(given.score, given.limit), given.seed, given.flags)
    elif given.play:
        train_peer(Race(given.score, given.limit), given.seed, given.play)
    elif given.picture:
        draw(given.picture, given.peers, given.seeds, given.minutes)
    else:
        compare(given.peers, given.seeds, given.minutes, given.patience)
