"""Saying when training goes wrong: once for each kind of fault, with its cure."""

import logging
import math
import statistics
from collections.abc import Callable, Sequence

import numpy as np

from tfrl.agents.brisk import Brisk
from tfrl.config.settings import Settings
from tfrl.datasets.dataset import Dataset
from tfrl.datasets.encoding import encoded_blocks
from tfrl.eval.baselines import RANDOM
from tfrl.eval.evaluation import ACTION_RANGE, AT_BOUNDS, Evaluation
from tfrl.eval.offline.practice import action_names, constant_action
from tfrl.policies.graph import PolicyGraph
from tfrl.training.display import return_text
from tfrl.types import SCORE, Record, Spec, Transition
from tfrl.wrappers.pipeline import Pipeline

_SAMPLE_ROWS = 1_000
_SAMPLE_NUMBERS = 10_000_000
# A policy is judged after this share of a run, and not at all in a run that only tries a command.
_FAIR_SHARE, _FEWEST_STEPS = 0.6, 5_000
_FIRST_RECORDS = 3  # against which an explosion is measured


class Diagnostics:
    """Watches a run's experience and metrics. It changes nothing in training.

    Attributes:
        said: The kinds of fault that have been reported, which checkpoints hold.
    """

    def __init__(self, settings: Settings, spec: Spec) -> None:
        self.said: list[str] = []
        self._values = settings.values
        self._check_policy: Callable[[], None] | None = None
        self._first_values: dict[str, list[float]] = {}
        self._has_return_range = "max_return" in self._values
        self._sums: np.ndarray | float = 0.0
        self._steps = self._steps_outside = 0
        self._lowest = self._highest = 0.0
        fits_brisk = settings.mode == "online" and not Brisk.refusal(spec)
        self._or_brisk = ""
        if fits_brisk and self._values["agent"] != "brisk":
            self._or_brisk = " Or use --agent=brisk, which needs no tuning."

    def watch(self, rows: Transition) -> None:
        """Checks one step of each environment."""
        if self._has_return_range and not self._values["normalize_rewards"]:
            self._check_return_range(rows)

    def watch_policy(self, graph: PolicyGraph, dataset: Dataset, pipeline: Pipeline) -> None:
        """Keeps a sample of the data set, on which `conclude` checks the last policy."""
        stride = max(
            len(dataset) // _SAMPLE_ROWS,
            len(dataset) * pipeline.spec.observation_size // _SAMPLE_NUMBERS,
            1,
        )
        blocks = [block[::stride].map(np.copy) for block in encoded_blocks(dataset, pipeline)]
        rows, names = Transition.join(blocks), action_names(dataset, pipeline)

        def check() -> None:
            state = np.zeros((len(rows), graph.state_size), np.float32)
            chosen = graph.act(rows.observation.astype(np.float32), state)[0].numpy()
            if warning := constant_action(chosen, rows.action, names):
                self._say("stuck", warning)

        self._check_policy = check

    def review(
        self, record: Record, evaluations: Sequence[Record], evaluation: Evaluation | None
    ) -> None:
        """Checks a line of the log. `evaluations` holds all so far, including any in this line."""
        self._check_explosions(record)
        fair = max(_FAIR_SHARE * self._values["max_timesteps"], _FEWEST_STEPS)
        if evaluation and SCORE in record and record["step"] >= fair:
            self._check_actions(record)
            # Random actions on the only environment might be random actions on real hardware.
            if RANDOM in evaluation.baselines or not self._values.get("eval_in_training_env"):
                self._check_against_random(evaluations, evaluation.returns_of(RANDOM))

    def conclude(self) -> None:
        """Checks, at the end of a run without an environment, that its policy is not constant."""
        if self._check_policy and self._values["max_timesteps"] >= _FEWEST_STEPS:
            self._check_policy()

    def _check_explosions(self, record: Record) -> None:
        for tag, value in record.items():
            if tag == "train/alpha":
                what, growth = "The temperature", 100
            elif tag.endswith("loss"):
                what, growth = f"The {tag.removeprefix('train/')}", 10_000
            else:
                continue
            first = self._first_values.setdefault(tag, [])
            if len(first) < _FIRST_RECORDS:
                first.append(abs(value))
            elif abs(value) > growth * max(*first, 1):
                self._say(
                    "explosion",
                    f"{what} has grown from {first[0]:.3g} to {abs(value):.3g}, so training is "
                    "diverging. Start again with a third of the learning rates, and with "
                    f"--normalize_observations and --normalize_rewards.{self._or_brisk}",
                )

    def _check_return_range(self, rows: Transition) -> None:
        """Running discounted sums of rewards stand in for the returns that the atoms must cover."""
        values = self._values
        low, high = values["min_return"], values["max_return"]
        sums = values["discount"] * self._sums + values["reward_scale"] * rows.reward
        sums += values["reward_shift"]
        self._sums = np.where(rows.terminated, 0, sums)
        self._lowest, self._highest = min(self._lowest, sums.min()), max(self._highest, sums.max())
        self._steps += len(rows)
        self._steps_outside += int(np.sum(abs(sums - (high + low) / 2) > 0.6 * (high - low)))
        if self._steps >= _SAMPLE_ROWS and self._steps_outside > 0.01 * self._steps:
            self._has_return_range = False
            self._say(
                "return range",
                f"Discounted returns run from {self._lowest:.3g} to {self._highest:.3g} so far, "
                f"and the agent cannot tell those outside {low:g} to {high:g} apart. Widen "
                f"--min_return and --max_return to hold a good policy's.{self._or_brisk}",
            )

    def _check_actions(self, record: Record) -> None:
        cure = f"Check that the rewards favour what you want, and their scale.{self._or_brisk}"
        if record[f"eval/{ACTION_RANGE}"] < 1e-3:
            self._say("stuck", f"The policy gives one constant action, whatever it sees. {cure}")
        elif record.get(f"eval/{AT_BOUNDS}", 0) > 0.99:
            self._say(
                "stuck",
                "Over 99% of the policy's actions sit at their bounds, where it hardly learns. "
                "Unless that is right for this task, start again with a third of the learning "
                f"rates and with --normalize_observations.{self._or_brisk}",
            )

    def _check_against_random(self, evaluations: Sequence[Record], random: list[float]) -> None:
        best, chance = max(record[SCORE] for record in evaluations), statistics.fmean(random)
        if best <= chance + 2 * statistics.pstdev(random) / math.sqrt(len(random)):
            self._say(
                "random",
                f"After {evaluations[-1]['step']:,} steps the policy is no better than random "
                f"actions: {return_text(best)} at best, against {return_text(chance)}. Check that "
                "the observation holds all that the task depends on, and that chance finds some "
                f"reward. If both hold, raise --max_timesteps.{self._or_brisk}",
            )

    def _say(self, kind: str, sentence: str) -> None:
        if kind not in self.said:
            self.said.append(kind)
            logging.getLogger(__name__).warning(sentence)
