"""Action masks in the forms of other libraries: read, required and recorded."""

import functools
import json

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper

import tfrl
from tests import helpers
from tfrl.commands.collect import record
from tfrl.commands.policy_flags import RecordingConfig
from tfrl.config.settings import Settings
from tfrl.eval.baselines import play_baseline
from tfrl.eval.episodes import EvalConfig
from tfrl.wrappers.pipeline import Pipeline

FORMS = ["method", "info", "observation"]


class Cycle(gymnasium.Env):
    """Step t allows only the action t % 3, and no action is legal once the episode has ended."""

    def __init__(self, form, length=4, mask=None, actions=None):
        self.form, self.length, self.fixed = form, length, mask
        self.observation_space = spaces.Box(0, 9, (1,))
        self.action_space = actions or spaces.Discrete(3)
        if form == "observation":
            legal = spaces.MultiBinary(3 if mask is None else len(mask))
            self.observation_space = spaces.Dict(obs=self.observation_space, mask=legal)
        if form == "method":
            self.action_masks = self.legal

    def legal(self):
        legal = [self.t % 3 == action and self.t < self.length for action in range(3)]
        return legal if self.fixed is None else self.fixed

    def observe(self):
        seen = np.float32([self.t])
        if self.form == "observation":
            return {"obs": seen, "mask": np.int8(self.legal())}, {}
        key = {"info": "mask", "named": "action_mask"}.get(self.form)
        return seen, {key: self.legal()} if key else {}

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self.observe()

    def step(self, action):
        assert self.fixed is not None or action == self.t % 3
        self.t += 1
        observation, info = self.observe()
        return observation, 1.0, self.t == self.length, False, info


class AllAtOnce(VectorWrapper):
    def action_masks(self):
        return np.array(self.env.call("legal"))


def vector(form, mode=AutoresetMode.NEXT_STEP, **settings):
    makers = [functools.partial(Cycle, form, length, **settings) for length in (2, 5)]
    envs = SyncVectorEnv(makers, autoreset_mode=mode)
    return (AllAtOnce if form == "vector method" else VectorWrapper)(envs)


def play(make):
    """Each step takes the first action that the agent's observation allows."""
    with helpers.running(make) as runner:
        return helpers.play(runner, lambda seen: seen[:, -3:].argmax(axis=1), steps=12)


def first_legal(observation, action_mask):
    return np.argmax(observation["mask"] if action_mask is None else action_mask)


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
@pytest.mark.parametrize("form", [*FORMS, "vector method"])
def test_each_form_reaches_agents_and_rules(form, mode):
    make = functools.partial(vector, form, mode) if mode else lambda: Cycle(form.split()[-1])
    assert (play(make).observation[..., -3:].sum(axis=-1) == 1).all()
    with helpers.running(make) as runner:
        name, config = f"{__name__}:first_legal", EvalConfig(eval_episodes=1)
        assert play_baseline(name, runner.envs, runner.pipeline, config, 0)


@pytest.mark.parametrize("make", [Cycle, vector])
@pytest.mark.parametrize(
    ("form", "mask"),
    [("observation", [0, 0]), *(("info", x) for x in ([0, 1], [0.5, 0, 2], "abc", np.eye(4)))],
)
def test_another_entry_called_mask_rules_out_nothing(make, form, mask):
    assert play(lambda: make(form, mask=mask)).observation[..., -3:].all()


@pytest.mark.parametrize("make", [Cycle, vector])
@pytest.mark.parametrize(
    ("form", "settings", "message"),
    [
        *((form, {"mask": [0, 0, 0]}, "allows no action") for form in [*FORMS, "named"]),
        *((form, {"mask": [1, 1]}, "entry for each") for form in ("method", "named")),
        ("named", {"mask": np.array([0, -np.inf, 0])}, "an infinity"),
        ("named", {"mask": np.array([1, np.nan, 0])}, "a NaN"),
        *((form, {"actions": spaces.Box(0, 1)}, "not discrete") for form in ("method", "named")),
    ],
)
def test_a_mask_that_means_nothing_is_refused(make, form, settings, message):
    with pytest.raises(tfrl.UsageError, match=message):
        play(lambda: make(form, **settings))


def test_each_choice_needs_a_legal_action_but_not_each_player():
    box, two, rows = spaces.Box(0, 1), spaces.Discrete(2), np.array([[0, 1, 0, 0, 0], [0] * 5])
    assert not Pipeline(box, spaces.MultiDiscrete([2, 2])).allows_action(rows).any()
    assert Pipeline(box, spaces.Dict(a=two, b=two)).allows_action(rows).tolist() == [1, 0]


@pytest.mark.parametrize("form", FORMS)
def test_these_forms_can_be_ignored(form):
    with helpers.running(lambda: Cycle(form), detect_masks=False) as runner:
        assert runner.observation[0, -3:].all()


def test_a_policy_needs_its_mask_and_a_recording_keeps_it(train, tmp_path):
    settings = {"env_kwargs": {"form": "method"}, "max_timesteps": 12}
    run = train(f"{__name__}:Cycle", "dqn", **settings)
    policy = tfrl.load_policy(run.directory)
    for ask in policy, policy.sample, policy.values, policy.probabilities:
        with pytest.raises(tfrl.UsageError, match="trained with action masks"):
            ask([0.0])
        with pytest.raises(tfrl.UsageError, match="allows no action"):
            ask([0.0], action_mask=[0, 0, 0])
    for masks in None, [[1, 1, 1], None], [[1, 1, 1], [0, 0, 0]]:
        with pytest.raises(tfrl.UsageError, match="action mask"):
            policy.batch([[0.0], [1.0]], masks)
    assert [policy([0.0], action_mask=mask) for mask in np.eye(3)] == [0, 1, 2]

    output = str(tmp_path / "log.hdf5")
    record(RecordingConfig(run_dir=str(run.directory), output=output, num_steps=2))  # of 3 actions
    data = tfrl.load_dataset(output)
    np.testing.assert_array_equal(data.action_masks[:, 0], np.eye(3)[data.actions])


def test_a_run_from_before_these_forms_resumes_without_them(train, monkeypatch):
    settings = {"env_kwargs": {"form": "info", "mask": [0, 0, 0]}, "run_name": "old"}
    with monkeypatch.context() as older:  # whose settings lack detect_masks
        write = Settings.to_toml
        older.setattr(
            Settings, "to_toml", lambda self: write(self, self.values.keys() - {"detect_masks"})
        )
        run = train(f"{__name__}:Cycle", max_timesteps=12, detect_masks=False, **settings)
    summary = run.summary | {"changed_settings": run.summary["changed_settings"].copy()}
    summary["changed_settings"].remove("detect_masks")
    (run.directory / "summary.json").write_text(json.dumps(summary))
    assert train(f"{__name__}:Cycle", max_timesteps=14, **settings).summary["steps"] == 14
