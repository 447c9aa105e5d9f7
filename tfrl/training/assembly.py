"""What a live run is made of."""

import dataclasses
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tfrl.config.sections import NetworksConfig
from tfrl.config.settings import Settings
from tfrl.envs.batch import names_success
from tfrl.envs.resume import ResumableRunner
from tfrl.eval.evaluation import Evaluation
from tfrl.eval.video import Camera
from tfrl.optimizers.keras_training import depends_on_training
from tfrl.policies.graph import LiveGraph
from tfrl.runtime.variables import read_all
from tfrl.training.diagnostics import Diagnostics
from tfrl.training.learner import Learner
from tfrl.training.loops import Loop
from tfrl.training.loops.off_policy import OffPolicyLoop
from tfrl.training.request import Request
from tfrl.training.safety.verdict import Judge
from tfrl.training.warm_start import copy_weights
from tfrl.types import Record, Transition
from tfrl.wrappers.config import PipelineConfig
from tfrl.wrappers.history import without_history
from tfrl.wrappers.pipeline import Pipeline


@dataclasses.dataclass(frozen=True)
class Assembly:
    """The parts, which `online.py` or `offline.py` puts together.

    Attributes:
        evaluation: None where there is no environment, or only a real plant.
        env: One of the run's environments, if it has any.
        dataset: What the run's folder keeps of any data.
        request: The one that they were made for, with any defaults that were fitted to the run.
        fit_moments: Gives a new observation normaliser its first statistics.
        judge: It decides which policy is kept, under a controller or a cost limit.
        on_request: The evaluation, also in a real plant that plays none unasked.
    """

    learner: Learner
    loop: Loop
    pipeline: Pipeline
    graph: LiveGraph
    diagnostics: Diagnostics
    evaluation: Evaluation | None
    camera: Camera | None
    env: Any
    dataset: dict[str, Any] | None
    request: Request
    runner: ResumableRunner | None = None
    fit_moments: Callable[[], None] | None = None
    judge: Judge | None = None
    on_request: Evaluation | None = None

    def scores(self, folder: Path | None, earlier: Sequence[Record]) -> dict[str, float]:
        """Plays any evaluation, which follows the `earlier` ones, and returns its metrics."""
        if not self.evaluation:
            return {}
        if self.camera and folder:
            path = folder / "videos" / f"step-{self.loop.step:09d}.mp4"
            self.camera.record(self.graph.player(), self.request.settings.run.seed + 1, path)
        scores = {f"eval/{name}": value for name, value in self.evaluation().items()}
        # Some environments set their success flag only on success, so its absence means a 0.
        for previous in earlier[-1:]:
            lacking = [tag for tag in previous if tag.startswith("eval/") and tag not in scores]
            scores |= {tag: 0.0 for tag in lacking if names_success(tag)}
        return scores | {f"baseline/{name}": x for name, x in self.evaluation.baselines.items()}

    def apply(self, new: Settings, old: Settings, names: set[str]) -> None:
        """Puts other values of the agent's settings in force, or on a failure keeps the `old`."""
        values = read_all(self.learner.variables)
        restarted = {path for name, path in new.agent_class.logarithms.items() if name in names}
        config = new.section(new.agent_class.Config)
        try:
            self._rebuild(config, {k: v for k, v in values.items() if k not in restarted})
        except BaseException:
            self._rebuild(old.section(old.agent_class.Config), values)
            raise

    def restart(self, settings: Settings, step: int, rows: Transition | None) -> None:
        """Replaces the agent by an untrained one with these settings, and shows it the rows."""
        assert isinstance(self.loop, OffPolicyLoop) and self.fit_moments
        pipeline, spec = self.pipeline, self.pipeline.spec
        for each in pipeline, *([self.evaluation.pipeline] if self.evaluation else []):
            each.arrange(settings.section(PipelineConfig))
        if rows and pipeline.history and pipeline.spec != spec:
            rows = pipeline.history.replay(without_history(rows, spec))
        same = {name: getattr(self.learner.spec, name) for name in ("num_envs", "has_costs")}
        self.learner.start(settings, dataclasses.replace(pipeline.spec, **same))
        self.fit_moments()
        self.graph.began = step
        self.graph.trace()
        self.loop.restart(rows, new_episodes=pipeline.spec != spec)

    def _rebuild(self, config: Any, values: dict[str, Any]) -> None:
        self.learner.rebuild(config, values)
        self.loop.compile()
        self.graph.trace()


def start_policy(settings: Settings, learner: Learner, pipeline: Pipeline) -> LiveGraph:
    """Traces the learner's policy, with the weights of any run that `init_from` names."""
    config = settings.section(NetworksConfig)
    graph = LiveGraph(learner, settings.values.get("clip_rewards", False))
    if config.init_from:
        copy_weights(settings, learner, graph, pipeline)
    resting = {role for role, network in learner.networks.built if depends_on_training(network)}
    if resting and not config.keras_training and "keras_training" not in settings.given:
        logging.getLogger(__name__).warning(
            "This run goes on as it began: dropout, batch statistics, regularisers and "
            f"constraints do nothing in its {' and '.join(sorted(resting))}. A new run applies "
            "them."
        )
    return graph
