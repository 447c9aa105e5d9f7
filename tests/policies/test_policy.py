import json

import gymnasium
import keras
import numpy as np
import pytest
from gymnasium import spaces

import tfrl
from tests.helpers import loop_state, records, run_python, weights
from tests.toys import Follow
from tfrl.commands.evaluate import score_policy
from tfrl.commands.policy_flags import ScoringConfig

REPLAY_IN_A_NEW_PROCESS = """
import json, sys, gymnasium, tfrl, tests.toys
policy, env = tfrl.load_policy(sys.argv[1]), gymnasium.make("Follow-v0", centre=100.0)
totals = []
for _ in range(2):
    policy.reset()
    observation, over, total = env.reset(seed=1)[0], False, 0
    while not over:
        observation, reward, terminated, truncated, _ = env.step(policy(observation))
        over, total = terminated or truncated, total + reward
    totals.append(total)
print(json.dumps(totals))
"""


def own_network(inputs, outputs):
    class Residual(keras.Model):  # no other process could import it
        def __init__(self):
            super().__init__()
            self.hidden, self.head = keras.layers.Dense(inputs, "elu"), keras.layers.Dense(outputs)

        def call(self, x):
            return self.head(x + self.hidden(x))

    return Residual()


@pytest.mark.long
def test_a_new_process_gets_the_same_actions_from_raw_observations(train, tmp_path):
    run = train(
        agent="sac",
        env_kwargs={"centre": 100.0},
        normalize_observations=True,
        num_stack_frames=2,
        time_feature=True,
        eval_episodes=1,
        networks={"actor": own_network},
    )
    mean = loop_state(run.directory)["variables"]["observation_moments/mean"]
    np.testing.assert_allclose(mean[:2], 100, atol=0.3)
    out, _ = run_python("-c", REPLAY_IN_A_NEW_PROCESS, run.directory, cwd=tmp_path)
    assert json.loads(out) == pytest.approx([run.summary["last_score"]] * 2, rel=1e-5)


def test_custom_are_seeded_and_resume_only_by_name(train):
    settings = {"agent": "ddpg", "networks": {"actor": own_network}, "max_timesteps": 20}
    first, second = train(**settings), train(**settings)
    assert second.directory.name == f"{first.directory.name}-2"
    assert weights(first.directory) == weights(second.directory)
    with pytest.raises(tfrl.RunFolderError, match=r"began with your own actor"):
        train(agent="ddpg", run_name=first.directory.name)
    with pytest.raises(tfrl.UsageError, match=r"no network called policy.*actor, critic"):
        train(agent="ddpg", networks={"policy": own_network})


def test_the_best_and_the_kept_policies_score_as_they_did(train):
    run = train(agent="ddpg", keep_policies=True, eval_interval=10, actor_lr=0.1)
    scores = {r["step"]: r["eval/average returns"] for r in records(run.directory)}
    assert run.summary["best_score"] == max(scores.values()) > run.summary["last_score"]
    for choice, step in [({"best": True}, run.summary["best_step"]), ({"step": 30}, 30)]:
        scored = score_policy(ScoringConfig(run_dir=str(run.directory), **choice))
        assert (scored["step"], scored["mean_return"]) == (step, pytest.approx(scores[step]))
    with pytest.raises(tfrl.RunFolderError, match="no policy 31"):
        tfrl.load_policy(run.directory, step=31)
    with pytest.raises(tfrl.RunFolderError, match="Runs inside it"):
        tfrl.load_policy(run.directory.parent)
    with pytest.raises(tfrl.UsageError, match="The policy takes"):
        score_policy(ScoringConfig(run_dir=str(run.directory), env_name="Pendulum-v1"))


def test_the_latest_policy_loads_by_its_step_and_from_the_home_folder(train, tmp_path, monkeypatch):
    run = train(max_timesteps=12)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert tfrl.load_policy(f"~/runs/{run.directory.name}", step=12).step == 12


def test_nested_float64_observations_train_and_a_policy_takes_them_as_they_are(train):
    matrix = spaces.Box(-1, 1, (2, 2), np.float64)
    space = spaces.Dict(
        matrix=matrix, pair=spaces.Tuple([spaces.Discrete(2), Follow().action_space])
    )

    def nest(x):
        return {"matrix": np.eye(2) * x, "pair": (int(x[0] > 0), x)}

    def make():
        env = gymnasium.make("Follow-v0")
        env.action_space = spaces.Box(-1, 1, (1,), np.float64)
        return gymnasium.wrappers.TransformObservation(env, nest, space)

    policy = tfrl.load_policy(train(make, "td3").directory)
    actions = [policy(nest(np.float32([x]))) for x in (-0.5, 0.5)]
    assert actions[0].dtype == np.float64
    assert actions[0] != actions[1]
