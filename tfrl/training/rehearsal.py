"""Giving offline `brisk` replays of a short log, in which other actions meet the same luck.

In a plant's log, prices and disturbances move the return far more than the noise in the actions
does, and critics learn their chance agreement. Here each stretch is replayed several times, in
pairs with opposite noise, so that this agreement cancels.
"""

import numpy as np

from tfrl.datasets.dataset import Dataset
from tfrl.eval.offline.simulator import MEMBERS, Simulator, why_no_simulator
from tfrl.eval.offline.simulator_check import check_simulator
from tfrl.wrappers.pipeline import Pipeline

_MOST_ROWS, _MOST_REPLAYED = 250_000, 50_000  # A longer log shows enough by itself.
_STRETCH_STEPS, _OFFSET_STEPS = 256, 32
_LARGEST_OFFSET, _LARGEST_SCORE = 2.0, 2.5  # in standard deviations of the practice


def rehearse(dataset: Dataset, pipeline: Pipeline, seed: int) -> tuple[Dataset, str]:
    """Returns the transitions to learn from, and a sentence that says which those are."""
    if len(dataset) > _MOST_ROWS or why_no_simulator(dataset, pipeline):
        return dataset, "It learns from the log's own rows."
    history = pipeline.config.history_length if pipeline.history else 0
    simulator = Simulator(dataset, pipeline, history, seed)
    if fault := check_simulator(simulator).fault:
        return dataset, f"It learns from the log's own rows, and not in a simulator, as {fault}."

    generator, spec, count = np.random.default_rng(seed), pipeline.spec, len(dataset)
    pairs, entries = MEMBERS // 2, len(spec.actions.bounds)
    draws = generator.random((pairs, count, len(spec.action_choices)))
    # An offset that lasts leads to the states that a better policy would.
    offsets = generator.uniform(-1, 1, (pairs, count // _OFFSET_STEPS + 1, entries))
    scores = _LARGEST_OFFSET * offsets.repeat(_OFFSET_STEPS, 1)[:, :count]
    scores = (scores + generator.normal(size=scores.shape)).clip(-_LARGEST_SCORE, _LARGEST_SCORE)
    draws, scores = np.r_[draws, 1 - draws], np.r_[scores, -scores]

    def decide(observation: np.ndarray, rows: np.ndarray) -> np.ndarray:
        member = np.arange(MEMBERS).repeat(len(rows) // MEMBERS)
        return simulator.practice.act(observation, draws[member, rows], scores[member, rows])

    firsts, lengths = (
        x[:: -(-count // _MOST_REPLAYED)] for x in simulator.stretches(_STRETCH_STEPS)
    )
    replays = simulator.as_dataset(simulator.replay(firsts, lengths, decide), lengths)
    return replays, "It learns from replays of the log, in a simulator that has passed its check."
