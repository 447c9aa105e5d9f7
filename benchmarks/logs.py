"""From a log to a decision, against true values.

    pip install --no-deps icu-sepsis==2.0.1
    python -m benchmarks.logs [--checks intervals agent commands]
    python -m benchmarks.logs --checks gains verdicts growth --processes Chiller PaperMachine

The first three checks take the processes in benchmarks/processes.py, and the others those in
benchmarks/streams.py and benchmarks/outside.py. Settings were chosen with --seed=100 and above.
"""

import argparse
import csv
import json
import logging
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import tfrl
from benchmarks.one_stream import gains, growth, verdicts
from benchmarks.processes import DISCOUNT, Greenhouse, Machines, Sepsis

SMALL = {Machines: 200, Sepsis: 1_000, Greenhouse: 200}  # episodes
TO_LEARN_FROM = {Machines: 200, Sepsis: 50_000}
AT_DISCOUNT = {Sepsis: {"discount": DISCOUNT}}


def rule_with_gain(process, share):
    """Of the process's family, the rule whose true gain is nearest that share and not above it."""
    options = AT_DISCOUNT.get(type(process), {})
    own, (poor, good) = process.value(**options), process.limits
    for _ in range(9):
        middle = (poor + good) / 2
        enough = process.value(process.rule(middle), **options) - own > share * abs(own)
        poor, good = (poor, middle) if enough else (middle, good)
    return process.rule(poor), process.value(process.rule(poor), **options) - own, own


def intervals(given):
    for kind, episodes in SMALL.items():
        if kind.__name__ not in given.processes:
            continue
        process = kind()
        logs = [process.log(episodes, given.seed + index) for index in range(given.logs)]
        for share in (0, 0.15):
            rule, truth, own = rule_with_gain(process, share)
            for logged in [{"propensity_column": "p"}, {}] if "p" in logs[0] else [{}]:
                found = [tfrl.estimate(rule, log, **process.reading, **logged) for log in logs]
                low, gain, high = np.array([(x.gain_low, x.gain, x.gain_high) for x in found]).T
                source = found[0].details["propensities"] or "no"
                print(
                    f"{kind.__name__}, {source} propensities, true gain {truth / own:+.1%}: "
                    f"estimated {gain.mean() / own:+.1%}, "
                    f"held {np.mean((low <= truth) & (truth <= high)):.1%}, "
                    f"width {np.median(high - low) / own:.1%} of the log's value, "
                    f"better {np.mean([x.verdict == 'better' for x in found]):.1%}",
                    flush=True,
                )
        values = [tfrl.estimate(rule, logs[0], seed=s, **process.reading).value for s in range(5)]
        print(
            f"{kind.__name__}: five seeds span {np.ptp(values) / np.mean(values):.2%} of the value"
        )


def agent(given):
    for kind, episodes in TO_LEARN_FROM.items():
        process = kind()
        own, best = process.value(), process.value(process.optimum())
        for seed in (given.seed, given.seed + 1):
            chosen = {"agent": given.agent} if given.agent else {}
            log = process.log(episodes, seed)
            with tfrl.Trainer.offline(
                log, save_dir=None, quiet=True, seed=seed, **process.reading, **chosen
            ) as trainer:
                trainer.learn()
            value = process.value(trainer.policy.batch)
            print(
                f"{kind.__name__}, seed {seed}: {value:.5g}, from {own:.5g} toward {best:.5g}, "
                f"closes {(value - own) / (best - own):.0%} of the gap",
                flush=True,
            )


def write_csv(log, path):
    with Path(path).open("w", newline="") as file:
        csv.writer(file).writerows([list(log), *zip(*log.values(), strict=True)])


def commands(given):
    process = Machines()
    flags = [f"--{name}={value}" for name, value in process.reading.items()]
    with tempfile.TemporaryDirectory() as folder:
        write_csv(process.log(200, given.seed), f"{folder}/export.csv")
        write_csv(process.log(2_000, given.seed), f"{folder}/large.csv")
        for name in ("export.csv", "large.csv"):
            started = time.perf_counter()
            rows = len(tfrl.load_dataset(f"{folder}/{name}", **process.reading))
            print(f"Reading {rows:,} transitions: {time.perf_counter() - started:.2f} s")
        training = ["--propensity_column=p", "--holdout_share=0.3", "--run_name=run", *flags]
        for command, *rest in [
            ["train_offline", "--dataset=export.csv", *training],
            ["evaluate", "--run_dir=runs/run", "--dataset=export.csv"],
            ["export", "--run_dir=runs/run", "--format=onnx", "--output=policy.onnx"],
        ]:
            started = time.perf_counter()
            subprocess.run(
                [sys.executable, "-m", f"binaries.{command}", *rest], cwd=folder, check=True
            )
            print(f"{command}: {time.perf_counter() - started:.0f} s", flush=True)


if __name__ == "__main__":
    checks = {check.__name__: check for check in (intervals, agent, commands)}
    usual = list(checks)
    checks |= {check.__name__: check for check in (gains, verdicts, growth)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checks", nargs="+", choices=list(checks), default=usual)
    parser.add_argument("--processes", nargs="+", default=[kind.__name__ for kind in SMALL])
    parser.add_argument("--logs", type=int, default=40)
    parser.add_argument("--agent", help="another than the default")
    parser.add_argument("--rows", type=int, default=30_000, help="of a stream")
    parser.add_argument("--noise", type=float, default=1.0, help="a factor on a stream's noise")
    parser.add_argument("--best", action="store_true", help="gains also seeks the best policy")
    parser.add_argument("--rules_only", action="store_true", help="verdicts trains no policy")
    parser.add_argument("--settings", type=json.loads, default={}, help="of training, as JSON")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    for name in arguments.checks:
        checks[name](arguments)
