"""`brisk` against its targets, with one core for each run, or all for the group `mujoco`.

    .venv/bin/python -m benchmarks.brisk --peers=.venv-peers/bin/python [--groups plants units]

T is a tenth of the time that SBX's SAC needs for a million HalfCheetah steps on one core. It is
measured first, unless --minutes gives it. Start-up counts. The group `longer` needs the package
minatar, and it and `classic` the extra `box2d`. The group `parts` leaves out one part at a time.
`presets` shows what the other agents warn of, and `raw` how `sac` does in raw units. `goals` scores
success, with hindsight and without. It needs the extra `robotics` and, for Fetch, MuJoCo 3.10.
`real` has delays, switches and long horizons, `hidden` no velocities, `few` few steps, and `wild`
one wild number. `--own my_module:Plant my_module:rule` runs a simulator of yours instead.
"""

import argparse
import concurrent.futures
import json
import logging
import os
import queue
import statistics
import subprocess
import sys
import tempfile
import time

import psutil

from benchmarks import plants, real_plants
from benchmarks.learning import FRESH_SEED
from benchmarks.speed import next_speed

PLANTS = "benchmarks.plants"
SAC_AT_A_MILLION = {
    "HalfCheetah-v4": 11_321,
    "Hopper-v4": 2_787,
    "Walker2d-v4": 4_536,
    "Ant-v4": 5_734,
    "Humanoid-v4": 4_826,
}
CLASSIC = {
    "LunarLander-v3": 200,
    "LunarLanderContinuous-v3": 200,
    "MountainCarContinuous-v0": 90,
    "CartPole-v1": 475,
    "Acrobot-v1": -100,
}
LONGER = {"BipedalWalker-v3": 280, "benchmarks.tasks:minatar_breakout": 15}
# These targets are to be met within a time, so a run ends sooner once it has made so many steps.
ENOUGH_STEPS = {
    "LunarLander-v3": 300_000,
    "LunarLanderContinuous-v3": 300_000,
    "MountainCarContinuous-v0": 50_000,
    "CartPole-v1": 100_000,
    "Acrobot-v1": 100_000,
    "BipedalWalker-v3": 500_000,
    "benchmarks.tasks:minatar_breakout": 300_000,
}
# The presets whose runs are short go to their end. The others stop once they have made updates.
WHOLE_PRESETS = [("sac", "Pendulum-v1"), ("ppo", "CartPole-v1"), ("dqn", "CartPole-v1")]
BEGUN_PRESETS = {
    ("ddpg", 2_000): "MountainCarContinuous-v0",
    ("dqn", 4_000): "MountainCar-v0 LunarLander-v3",
    ("ppo", 66_000): "LunarLander-v3 BipedalWalker-v3",
    ("ppo", 9_000): "MountainCar-v0 Swimmer-v4 Walker2d-v4 Ant-v4 Humanoid-v4",
    ("sac", 11_000): "LunarLanderContinuous-v3 BipedalWalker-v3",
    ("sac", 2_000): "Swimmer-v4 Humanoid-v4",
    ("td3", 11_000): "LunarLanderContinuous-v3 BipedalWalker-v3",
    ("td3", 26_000): "Swimmer-v4",
}
GOALS = {
    "benchmarks.tasks:BitFlipping-v0": 100_000,
    "gymnasium_robotics:PointMaze_UMaze-v3": 150_000,
    "gymnasium_robotics:FetchReach-v4": 40_000,
}
UNITS = [
    {"observation_scale": 1e4, "observation_shift": 300},
    {"observation_scale": 1e-4, "observation_shift": 300},
    {"reward_scale": 1e6},
    {"reward_scale": 1e-6},
]
GLITCHES = [{"part": x, "at": at} for x in ("reading", "reward") for at in (50, 50_000)]
CHEETAH = "HalfCheetah-v4", 100_000, SAC_AT_A_MILLION["HalfCheetah-v4"]
HEAT_PUMP = f"{PLANTS}:HeatPump", 60_000, f"{PLANTS}:thermostat"
CAR = "MountainCarContinuous-v0", 20_000, CLASSIC["MountainCarContinuous-v0"]
USUAL = {"num_envs": 8, "num_updates_per_env_step": 1 / 32, "first_return_window": 5_000}
USUAL |= {"burst_timesteps": 4_000}  # whatever the number of steps
# Each is left out on the kind of task that it is there for.
PARTS = {
    "nothing": [CHEETAH, HEAT_PUMP, CAR],
    "observation units": [HEAT_PUMP],
    "shrinking value units": [HEAT_PUMP],
    "spherical layers": [CHEETAH],
    "prediction": [CHEETAH],
    "bursts": [CAR],
    "falling entropy": [CHEETAH],
    "falling rates": [HEAT_PUMP],
    "averaging": [HEAT_PUMP],
}


def timed(targets: dict[str, float], share: float) -> list[dict]:
    return [
        {"env_name": name, "share_of_t": share, "against": target}
        | {"max_timesteps": ENOUGH_STEPS.get(name, 10**8)}
        for name, target in targets.items()
    ]


def ruled(rules: dict, steps: int) -> list[dict]:
    return [
        {"env_name": f"{plant.__module__}:{plant.__name__}", "max_timesteps": steps}
        | {"against": f"{rule.__module__}:{rule.__name__}"}
        for plant, rule in rules.items()
    ]


GROUPS = {
    "mujoco": [case | {"all_cores": True} for case in timed(SAC_AT_A_MILLION, 1 / 2)],
    "classic": timed(CLASSIC, 1 / 3),
    "longer": timed(LONGER, 1),
    "plants": ruled(plants.RULES, 100_000),
    "real": [
        *ruled(real_plants.RULES, 100_000),
        {"env_name": "tfrl/Platform-v0", "max_timesteps": 200_000, "against": 0.95},
    ],
    "hidden": [
        {"env_name": name, "max_timesteps": 100_000, "against": 0} | more
        for robot in ("HalfCheetah", "Hopper")
        for name, more in [
            (f"benchmarks.tasks:{robot}NoVelocity-v4", {"history": "off"}),
            (f"benchmarks.tasks:{robot}NoVelocity-v4", {}),
            (f"{robot}-v4", {}),
        ]
    ],
    "few": ruled(plants.RULES, 3_000)
    + [
        {"env_name": "HalfCheetah-v4", "max_timesteps": steps, "against": target}
        for steps, target in [(10_000, 3_000), (30_000, 5_500)]
    ],
    "wild": [
        {
            "env_name": "benchmarks.real_plants:Glitch",
            "env_kwargs": glitch,
            "max_timesteps": 100_000,
        }
        | {"against": f"{PLANTS}:thermostat", "baselines": "", "eval_interval": 100_000}
        for glitch in GLITCHES
    ],
    "units": [
        {"env_name": f"{PLANTS}:pendulum", "env_kwargs": units, "max_timesteps": 20_000}
        | {"against": -200 * units.get("reward_scale", 1)}
        | USUAL
        for units in UNITS
    ],
    "goals": [
        {"env_name": name, "max_timesteps": steps, "against": 0.9, "hindsight_goals": count} | USUAL
        for name, steps in GOALS.items()
        for count in (4, 0)
    ],
    "presets": [{"agent": agent, "env_name": name} for agent, name in WHOLE_PRESETS]
    + [
        {"agent": agent, "env_name": name, "stop": steps}
        for (agent, steps), names in BEGUN_PRESETS.items()
        for name in names.split()
    ],
    "raw": [
        {"agent": "sac", "env_name": f"{PLANTS}:{name}", "max_timesteps": 12_000}
        for name in ("HeatPump", "Positioner", "Reactor")
    ],
    "parts": [
        {"env_name": name, "max_timesteps": steps, "against": against, "without": part} | USUAL
        for part, tasks in PARTS.items()
        for name, steps, against in tasks
    ],
}


def leave_out(part: str) -> dict:
    """Changes the agent in this process, or gives the settings that do."""
    import tensorflow as tf

    from tfrl import networks
    from tfrl.agents.brisk import agent as brisk
    from tfrl.agents.brisk import steps
    from tfrl.normalization import ObservationStandardizer, ValueNormalizer

    if part == "observation units":
        ObservationStandardizer.__call__ = lambda self, observation: observation
    elif part == "shrinking value units":
        update = ValueNormalizer.update

        def only_grow(self, *arguments):
            before = self.deviation.value()
            update(self, *arguments)
            self.deviation.assign(tf.maximum(before, self.deviation))

        ValueNormalizer.update = only_grow
    elif part == "spherical layers":
        style = networks.Style
        networks.Style = lambda **fields: style(**fields | {"spherical": False})
    elif part == "falling rates":
        steps._STEPS_AT_FULL_RATE = 10**9
    elif part == "averaging":
        brisk._AVERAGING = 1
    return {
        "prediction": {"prediction_weight": 0},
        "bursts": {"burst_timesteps": 0},
        "falling entropy": {"entropy_steps": 1},
    }.get(part, {})


def warnings_of(case: dict, stop: float) -> tuple[dict, list[str]]:
    """The summary of a run that ends at `stop` at the latest, and what it warned of."""
    import tfrl

    said, listener = [], logging.Handler(logging.WARNING)
    listener.emit = lambda record: said.append(record.getMessage())
    logging.getLogger("tfrl").addHandler(listener)
    with tempfile.TemporaryDirectory() as save_dir:
        callbacks = [lambda line: line["step"] >= stop]
        run = tfrl.train_online(**case, save_dir=save_dir, quiet=True, callbacks=callbacks)
    logging.getLogger("tfrl").removeHandler(listener)
    return run.summary, said


def play_other(case: dict) -> None:
    """Trains another agent."""
    stop = case.pop("stop", float("inf"))
    summary, said = warnings_of(case, stop)
    print(json.dumps(summary | {"warnings": said}))


def play(case: dict) -> None:
    """Trains one run, and prints its figures."""
    import tfrl
    from tfrl.commands import process

    process.set_up_tensorflow()
    from tfrl.commands.evaluate import score_policy
    from tfrl.commands.policy_flags import ScoringConfig

    seconds = case.pop("seconds")
    if "agent" in case:
        play_other(case)
        return
    against = case.pop("against")
    case |= leave_out(case.pop("without", "nothing"))
    started = psutil.Process().create_time()
    rule = against if isinstance(against, str) else None
    with tempfile.TemporaryDirectory() as save_dir:
        run = tfrl.train_online(
            **{"agent": "brisk", "device": "cpu", "quiet": True} | case,
            save_dir=save_dir,
            callbacks=[lambda line: seconds and time.time() - started > seconds],
        )
        seconds = time.time() - started
        fresh = {"eval_episodes": 30, "seed": FRESH_SEED + case["seed"]}
        fresh["baselines"] = f"random,{rule or ''}"
        last = {"run_dir": str(run.directory), "step": run.summary["steps"]}
        scores = score_policy(ScoringConfig(**last, **fresh))
    against = scores["baselines"][rule]["mean_return"] if rule else against
    score = scores["mean_return"]
    if case["env_name"] in GOALS:
        score = scores["info"].get("is_success", scores["info"].get("success"))
    random = scores["baselines"]["random"]["mean_return"]
    share = f", {(score - random) / (against - random):.3f} of the way" if rule else ""
    figures = {"score": score, "against": against, "share": share, "seconds": seconds}
    print(json.dumps(run.summary | figures))


def on_cores(cores: list[int], python: str, *arguments: str) -> subprocess.Popen:
    return subprocess.Popen(
        ["taskset", "-c", ",".join(map(str, cores)), python, "-m", *arguments],
        env=os.environ | {"TF_NUM_INTEROP_THREADS": str(len(cores))},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def measure_minutes(peers: str, core: int) -> float:
    speeds = []
    with on_cores([core], peers, "benchmarks.speed", "--play=sbx:sac") as process:
        next_speed(process)  # the first round compiles
        for _ in range(3):
            print(file=process.stdin, flush=True)
            speeds.append(next_speed(process))
        process.communicate()
    return 100_000 / statistics.median(speeds) / 60


def measure(given: argparse.Namespace) -> None:
    cores = sorted(os.sched_getaffinity(0))
    cases = [case for group in given.groups for case in GROUPS[group]]
    if given.own:
        cases = [{"env_name": given.own[0], "max_timesteps": 100_000, "against": given.own[1]}]
    cases = [case | {"seed": seed} for case in cases for seed in given.seeds]
    minutes = given.minutes
    if not minutes and any("share_of_t" in case for case in cases):
        minutes = measure_minutes(given.peers, cores[0])
        print(f"T is {minutes:.1f} minutes.")
    free: queue.Queue[int] = queue.Queue()
    for core in cores:
        free.put(core)

    def run(case: dict) -> None:
        case["seconds"] = 60 * (minutes or 0) * case.pop("share_of_t", 0)
        held = [free.get() for _ in (cores if case.pop("all_cores", False) else [0])]
        try:
            play = f"--play={json.dumps(case)}"
            process = on_cores(held, sys.executable, "benchmarks.brisk", play)
            result = json.loads(process.communicate()[0].splitlines()[-1])
        finally:
            for core in held:
                free.put(core)
        if "agent" in case:
            print(
                f"{case['agent']} on {case['env_name']} seed "
                f"{case['seed']}: {result['last_score']:.4g} at step {result['steps']:,}. "
                f"Warnings: {result['warnings']}",
                flush=True,
            )
            return
        variant = f"without {case['without']}" if "without" in case else case.get("env_kwargs", "")
        variant = "with hindsight" if case.get("hindsight_goals") else variant
        variant = "without history" if "history" in case else variant
        print(
            f"{case['env_name']} {variant} seed {case['seed']}: "
            f"{result['score']:.4g} against {result['against']:.4g}{result['share']}. "
            f"Steps {result['steps']:,} in {result['seconds']:.0f} s, last evaluation "
            f"{result['last_score']:.4g}, best {result['best_score']:.4g}. {result['revisions']}",
            flush=True,
        )

    alone = [case for case in cases if "all_cores" in case]
    with concurrent.futures.ThreadPoolExecutor(len(cores)) as pool:
        list(pool.map(run, [case for case in cases if "all_cores" not in case]))
    for case in alone:
        run(case)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", help="the Python that has SBX: see benchmarks/speed.py")
    parser.add_argument("--minutes", type=float, help="T, if it is known")
    parser.add_argument("--groups", nargs="+", choices=list(GROUPS), default=list(GROUPS))
    parser.add_argument("--own", nargs=2, metavar=("SIMULATOR", "RULE"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--play", type=json.loads, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    play(arguments.play) if arguments.play else measure(arguments)
