"""Estimating saved policies' returns from a data set, without a simulator."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from tqdm import tqdm

from tfrl.config import section
from tfrl.datasets.dataset import LAYOUT_SETTINGS
from tfrl.datasets.encoding import fit_dataset
from tfrl.datasets.inspection import warn_of_inferences
from tfrl.datasets.loading import ReadingConfig, read_dataset
from tfrl.eval.fitted_q import estimate_return
from tfrl.policies.saving import kept_steps, load_graph
from tfrl.runs.choices import FittedQConfig, ScoringConfig
from tfrl.runs.scoring import run_task
from tfrl.runs.settings import stored_settings
from tfrl.runs.summary import check_column_order


def estimate_policies(given: Mapping[str, Any]) -> dict[str, Any]:
    """Ranks the run's kept policies, or estimates the one chosen. Takes `evaluate`'s flags."""
    choice, fitting = section(ScoringConfig, given), section(FittedQConfig, given)
    run_dir = choice.directory
    chosen, adapter, chosen_step = load_graph(run_dir, choice.best, choice.step)
    stored = stored_settings(run_dir)
    # The run's names for columns and its time limit hold here too, unless others are given.
    columns = {name: stored[name] for name in LAYOUT_SETTINGS if name in stored}
    reading = section(ReadingConfig, columns | dict(given))
    limit = reading.max_episode_steps or run_task(run_dir)[0].max_episode_steps
    dataset = read_dataset(reading.dataset, reading, limit)
    check_column_order(dataset, run_dir)
    dataset = fit_dataset(dataset, adapter)
    warn_of_inferences(dataset)

    steps = [chosen_step]
    if not choice.best and choice.step is None:
        steps = _spread_out(sorted({*kept_steps(run_dir), chosen_step}), fitting.max_policies)
    discount = stored["discount"] if fitting.discount is None else fitting.discount
    seed = stored["seed"] if choice.seed is None else choice.seed
    policies = []
    for step in tqdm(steps, unit="policy", disable=None, leave=False):
        graph = chosen if step == chosen_step else load_graph(run_dir, best=False, step=step)[0]
        estimate = estimate_return(graph, dataset, adapter, discount, fitting.fqe_updates, seed)
        policies.append({"step": step, "estimated_return": estimate})
    policies.sort(key=lambda policy: -policy["estimated_return"])
    return {"method": "fitted Q evaluation", "discount": discount, "policies": policies}


def _spread_out(steps: list[int], count: int) -> list[int]:
    """At most `count` of the steps, the last among them."""
    places = np.linspace(len(steps) - 1, 0, min(count, len(steps))).round().astype(int)
    return [steps[place] for place in places]
