"""The checks of `benchmarks.logs` on one plant's stream. Each prints a line for each log."""

import itertools
import resource
import time
from collections import defaultdict

import numpy as np

import tfrl
from benchmarks import outside, streams
from tfrl.datasets.holdout import split_episodes
from tfrl.eval.offline.estimator import Estimator
from tfrl.eval.offline.simulated_gain import SimulatedGains
from tfrl.eval.offline.simulator import why_no_simulator
from tfrl.policies.estimation import Estimation
from tfrl.wrappers.action_columns import ActionColumns
from tfrl.wrappers.pipeline import Pipeline

HOLDOUT = 0.3


def processes(given):
    return [
        (name, getattr(streams, name, None) or getattr(outside, name)) for name in given.processes
    ]


def frames(seen, table):
    parts = [
        np.equal.outer(seen[x.name], x.labels) if x.labels else seen[x.name] for x in table.columns
    ]
    return np.column_stack(parts).astype(np.float32)


def side_by_side(policy):
    """Runs a policy on many copies of a plant at once, each with a history of its own."""
    pipeline, table, state = policy.pipeline, policy.pipeline.table, None

    def act(seen):
        nonlocal state
        rows = frames(seen, table)
        observation, state = pipeline.run(
            np, rows, None, state or pipeline.initial_state(len(rows)), frames=True
        )
        memory = np.zeros((len(rows), policy.graph.state_size), np.float32)
        taken, state = pipeline.act(policy.graph.act(observation, memory)[0].numpy(), state)
        if isinstance(policy.action_space, ActionColumns):
            return policy.action_space.answer(taken)
        columns = [np.array(table.action_labels)[taken]] if table.action_labels else taken.T
        return dict(zip(table.action_columns, columns, strict=True))

    return act


def in_agents_terms(rule, pipeline):
    """Makes a stream's rule act on a batch of encoded observations, which is far quicker."""
    table = pipeline.table

    def choose(observation):
        seen = {
            x.name: np.array(x.labels)[observation[:, span].argmax(1)]
            if x.labels
            else observation[:, span.start]
            for x, span in zip(table.columns, table.spans, strict=True)
        }
        return pipeline.actions.from_rows(np.column_stack(list(rule(seen).values())))

    return choose


def train(process, log, seed, given, **settings):
    settings |= process.reading() | given.settings | ({"agent": given.agent} if given.agent else {})
    with tfrl.Trainer.offline(log, save_dir=None, quiet=True, seed=seed, **settings) as trainer:
        trainer.learn()
    return trainer.policy


def gains(given):
    """The true gain of the default agent, trained on a whole log."""
    for name, kind in processes(given):
        process = kind()
        own = process.value(scale=given.noise)
        best = process.best_near() - own if hasattr(process, "features") and given.best else None
        for seed in range(given.seed, given.seed + given.logs):
            log, started = process.log(given.rows, seed, given.noise), time.perf_counter()
            policy = train(process, log, seed, given)
            seconds = time.perf_counter() - started
            gain = process.value(side_by_side(policy), given.noise) - own
            history = policy.pipeline.config.history_length * bool(policy.pipeline.history)
            print(
                f"{name}, seed {seed}: gains {gain:.3g}, or {gain / abs(own - process.offset):+.2%}"
                + (f", and {gain / best:.0%} of the best" if best else "")
                + f"; a history of {history}; {seconds:.0f} s",
                flush=True,
            )


def rules(process, own):
    """Of constant shifts within two deviations: the best, and the best that is no gain."""
    shifts = list(itertools.product(np.arange(-2, 2.1, 0.5), repeat=len(process.noise)))
    found = {each: process.value(process.shifted(each), copies=100) for each in shifts}
    base = process.value(copies=100)
    losing = [x for x in sorted(shifts, key=found.get) if found[x] < base]
    even = next(x for x in losing[::-1] if process.value(process.shifted(x)) <= own)
    return {"the best shift": max(shifts, key=found.get), "a shift that gains nothing": even}


def exploiting(process, dataset, pipeline, seed):
    """The shift of up to six deviations that looks best in a simulator of the training rows."""
    assert not why_no_simulator(dataset, pipeline)
    simulate = SimulatedGains(dataset, pipeline, streams.DISCOUNT, True, seed)
    shifts = itertools.product(
        [-6, -3, 3, 6] if len(process.noise) == 1 else [-4, 0, 4], repeat=len(process.noise)
    )
    return max(
        shifts, key=lambda x: simulate(in_agents_terms(process.shifted(x), pipeline)).gain.value
    )


def verdicts(given):
    """Estimates on the held-out part of each log, of a trained policy or of an exploiting shift."""
    for name, kind in processes(given):
        process, results = kind(), defaultdict(list)
        own = process.value()
        fixed = rules(process, own)
        truths = {shift: process.value(process.shifted(shift)) - own for shift in fixed.values()}
        for seed in range(given.seed, given.seed + given.logs):
            log, shifts, found = process.log(given.rows, seed), dict(fixed), {}
            if given.rules_only:
                dataset = tfrl.load_dataset(log, **process.reading())
                pipeline = Pipeline(
                    dataset.observation_space, dataset.action_space, table=dataset.table
                )
                trained, held = split_episodes(dataset, HOLDOUT)
                shifts["a shift that exploits a model"] = exploiting(
                    process, trained, pipeline, seed
                )
                estimator = Estimator(held, pipeline, streams.DISCOUNT, seed, is_stream=True)
            else:
                policy = train(process, log, seed, given, holdout_share=HOLDOUT)
                estimation = Estimation(policy, log, {})
                truth = process.value(side_by_side(policy)) - own
                estimator, found["the trained policy"] = (
                    estimation.estimator,
                    (estimation.of_policy(), truth),
                )
            for label, shift in shifts.items():
                rule = process.shifted(shift)
                truths[shift] = truths.get(shift) or process.value(rule) - own
                choose = in_agents_terms(rule, estimator.pipeline)
                found[label] = estimator.estimate(choose, {}, [], {}), truths[shift]
            for label, (estimate, truth) in found.items():
                low, high = estimate.gain_per_step_low, estimate.gain_per_step_high
                results[label].append(
                    (truth / own, estimate.verdict == "better", low <= truth <= high)
                )
                fault = estimate.details["simulator"]["fault"] or "the simulator counts"
                print(
                    f"{name}, seed {seed}, {label}: {truth / own:+.1%} is {estimate.verdict}, "
                    f"{low / own:+.1%} to {high / own:+.1%}; {fault}",
                    flush=True,
                )
        for label, rows in results.items():
            truth, better, held = np.array(rows).T
            print(
                f"{name}, {label}: a true gain of {truth.min():+.1%} to {truth.max():+.1%}; "
                f"better in {better.sum():.0f}, and held by {held.sum():.0f}, of {len(rows)}"
            )


def growth(given):
    """Time and peak memory of training and an estimate. Run it once for each number of rows."""
    for name, kind in processes(given):
        process = kind()
        log, started = process.log(given.rows, given.seed), time.perf_counter()
        policy = train(process, log, given.seed, given, holdout_share=HOLDOUT)
        trained = time.perf_counter()
        tfrl.estimate(policy, log)
        print(
            f"{name}, {given.rows:,} rows: training {trained - started:.0f} s, the estimate "
            f"{time.perf_counter() - trained:.0f} s, "
            f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB; a true gain of "
            f"{process.value(side_by_side(policy)) / process.value() - 1:+.1%}"
        )
