"""Whole runs with a controller, a cost limit or a rate limit."""

import json

import gymnasium
import h5py
import numpy as np
import pytest

import tfrl
from binaries import collect, evaluate, export, report
from tests import tank
from tests.helpers import records, weights
from tests.policies.test_exporting import exported
from tests.tank import PI, RULES, Tank
from tfrl.envs.factory import EnvConfig, open_envs, pipeline_for
from tfrl.envs.stepper import Stepper
from tfrl.eval.baselines import controller_policy

TANK = "tests.tank:Tank"
QUICK = {
    "agent": "brisk",
    "max_timesteps": 200,
    "eval_interval": 0,
    "history": "off",
    "num_random_actions": 0,
}


def moves(env):
    return np.hstack([np.diff([valve for _, valve in each]) for each in env.episodes])


@pytest.mark.parametrize(
    "kind",
    [
        "box",
        pytest.param("mixed", marks=pytest.mark.long),
        pytest.param("discrete", marks=pytest.mark.long),
    ],
)
def test_the_saved_policy_and_its_exports_are_the_controller_until_it_is_beaten(
    train, tmp_path, kind
):
    env, rule = Tank(kind), RULES[kind]
    run = train(
        env, **QUICK | {"num_envs": 1, "eval_episodes": 0, "max_timesteps": 100}, controller=rule
    )
    assert run.summary["verdict"]["kept"] == "controller"
    policy, theirs = tfrl.load_policy(run.directory), rule() if kind == "box" else rule
    forms = ["saved_model", "tflite", "onnx"] if kind == "mixed" else ["saved_model"]
    calls = [exported(run, form, tmp_path / form)[0] for form in forms]
    join = policy.pipeline.actions.join
    for level in np.float32([[2], [1], [-0.5], [-3]]):
        policy.values(level, theirs(level) if kind != "box" else [30])  # which must take no step
        wanted = join(theirs(level))
        np.testing.assert_allclose(join(policy(level)), wanted, atol=1e-4)
        for call in calls:
            given = wanted[None] if kind != "discrete" else wanted
            outputs = call(observations=level[None], controller_action=given)
            np.testing.assert_allclose(
                np.hstack([np.ravel(outputs[x]) for x in sorted(outputs)[::-1]]), wanted, atol=1e-4
            )
    if kind == "mixed":
        assert np.isnan(
            calls[0](observations=level[None], controller_action=np.float32([[20, 7]]))["valve"]
        )


def test_a_real_plant_begins_as_its_controller_and_plays_nothing_unasked():
    env = Tank()
    small = {"hidden_sizes": (8,), "xla": False, "update_boost": 1, "save_dir": None}
    with tfrl.Trainer.online(env, controller=PI, max_timesteps=300, **small) as trainer:
        trainer.learn()
        assert sum(map(len, env.episodes)) == 300
        assert len(env.episodes) == 31
        gaps = []
        for episode in env.episodes[:6]:
            rule = PI()
            gaps.append(max(abs(valve - np.clip(rule([x])[0], 10, 50)) for x, valve in episode))
        assert gaps[0] < 1e-4
        assert 0.1 < max(gaps) <= 2.001  # a twentieth of the range
        assert list(trainer.evaluate(2)["baselines"]) == ["controller"]


@pytest.mark.parametrize("controller", [pytest.param("", marks=pytest.mark.long), "tests.tank:PI"])
def test_the_rate_limit_holds_in_training_evaluation_and_every_export(train, tmp_path, controller):
    made = []
    run = train(
        lambda: made.append(Tank()) or made[-1],
        **QUICK,
        controller=controller,
        max_action_change=0.5,
    )
    assert 0.4 < max(abs(moves(env)).max() for env in made[:4]) <= 0.5
    generator, policy = np.random.default_rng(0), tfrl.load_policy(run.directory)
    levels, proposals = np.float32(generator.uniform([-9, 0], [9, 60], (30, 2))).T[..., None, None]
    played = [[policy(each[0])[0] for each in levels]]
    for form in "saved_model", "tflite", "onnx":
        call, state, actions = exported(run, form, tmp_path / form)[0], np.zeros((1, 3), "f"), []
        for level, proposal in zip(levels, proposals, strict=True):
            more = {"controller_action": proposal} if controller else {}
            outputs = call(observations=level, state=state, **more)
            state = np.asarray(outputs["state"])
            actions.append(np.ravel(outputs["action"])[0])
        played.append(actions)
    largest = abs(np.diff(np.float64(played))).max(1)
    assert (largest > 0).all()
    assert (largest <= 0.5).all()


def test_on_a_real_plant_the_rate_limit_holds_for_baselines_too(train):
    env, limits = Tank(), {"max_action_change": 0.5, "baselines": "random,tests.tank:PI"}
    train(env, **QUICK | {"num_envs": 1, "max_timesteps": 20}, controller=PI, **limits)
    assert len(env.episodes) > 8
    assert abs(moves(env)).max() <= 0.5


@pytest.mark.long
def test_an_object_is_copied_for_each_episode_and_a_limit_is_inherited(train):
    first = train(TANK, **QUICK | {"max_timesteps": 20}, controller=(own := PI()), cost_limit=50)
    assert own.integral == 30
    later = train(TANK, **QUICK | {"max_timesteps": 20}, controller=PI, init_from=first.directory)
    assert later.summary["baselines"] == first.summary["baselines"]
    assert "eval/average cost" in records(later.directory)[-1]


@pytest.mark.long
def test_such_a_run_resumes_exactly(train, tmp_path):
    settings = QUICK | {
        "controller": PI,
        "cost_limit": 0.5,
        "max_action_change": 9,
        "history": "on",
    }
    whole = train(TANK, **settings | {"max_timesteps": 240}, run_name="whole")
    train(TANK, **settings | {"max_timesteps": 132}, run_name="parts")
    parts = train(TANK, **settings | {"max_timesteps": 240}, run_name="parts")
    np.testing.assert_equal(weights(parts.directory), weights(whole.directory))
    assert {"train/cost", "train/correction width", "eval/average cost"} <= records(
        whole.directory
    )[-1].keys()


class SixValues(Tank):
    def step(self, action):
        observation, reward, *ends, _ = super().step(action)
        return observation, reward, 2.0, *ends, {}


def test_a_run_that_never_meets_its_limit_says_so_and_is_not_exported(train, tmp_path, capsys):
    run = train(SixValues, **QUICK, cost_limit=19, quiet=False)
    assert records(run.directory)[-1]["eval/average cost"] == 20
    assert "No policy has been shown to meet" in capsys.readouterr().out.splitlines()[-1]
    with pytest.raises(tfrl.UsageError, match="meet the cost limit"):
        export.main(["export", f"--run_dir={run.directory}", f"--output={tmp_path / 'policy'}"])


SHARED, IS_OPEN = PI(), [False]


def with_hysteresis(observation):
    IS_OPEN[0] = observation[0] < (1 if IS_OPEN[0] else -1)
    return [20 + 20 * IS_OPEN[0]]


def with_a_state(observation):
    return SHARED(observation)


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("Follow-v0", {"cost_limit": 1}, r'info\["cost"\]'),
        (TANK, {"controller": with_a_state, "num_envs": 1, "eval_episodes": 2}, "Give a class"),
        (TANK, {"controller": with_hysteresis}, "Give a class"),
        (TANK, {"controller": tank.mixed}, "The controller gave"),
        (TANK, {"controller": "tests.tank:nothing"}, "Cannot import the controller"),
        (TANK, {"controller": PI, "num_random_actions": 5}, "does not go with"),
        (TANK, {"controller": PI, "agent": "sac"}, "--agent=brisk"),
    ],
)
def test_mistakes_are_named_and_leave_no_folder(train, tmp_path, env, settings, message):
    with pytest.raises(tfrl.UsageError, match=message):
        train(env, **QUICK | settings)
    assert not list(tmp_path.glob("runs/*"))


def test_a_controller_without_a_name_is_asked_for_and_a_stored_name_is_checked(train):
    run = train(TANK, **QUICK | {"max_timesteps": 40}, controller=lambda observation: [25])
    with pytest.raises(tfrl.UsageError, match="controller=rule"):
        tfrl.load_policy(run.directory)
    np.testing.assert_allclose(
        tfrl.load_policy(run.directory, controller=lambda _: [44])([0]), [44]
    )
    path = run.directory / "checkpoints/policy-kept.zip"
    [snapshot] = tfrl.files.read_archive(path)
    snapshot["adapter"]["controller"] = "os:getcwd"
    tfrl.files.write_archive(path, [snapshot])
    with pytest.raises(tfrl.UsageError, match="does not run that"):
        tfrl.load_policy(run.directory)


@pytest.mark.parametrize("mode", [mode.value for mode in gymnasium.vector.AutoresetMode])
def test_each_episode_of_a_vector_environment_has_its_own_controller(mode):
    tanks, config = [Tank(length=3), Tank(length=7)], EnvConfig(controller="x:y", cost_limit=1)
    vector = gymnasium.vector.SyncVectorEnv([lambda x=x: x for x in tanks], autoreset_mode=mode)
    pipeline = pipeline_for(envs := open_envs(vector, config), config)
    pipeline.controller = PI
    stepper = Stepper(envs, pipeline)
    stepper.reset([0, 1])
    for _ in range(30):
        stepper.carry_out(*controller_policy(stepper))
    for episode in tanks[0].episodes + tanks[1].episodes:
        rule = PI()
        np.testing.assert_allclose(
            [v for _, v in episode], [rule([x])[0] for x, _ in episode], atol=1e-4
        )


def test_the_acceptance_test_and_its_page(train, tmp_path, capsys):
    run = train(TANK, **QUICK, controller=PI, cost_limit=50)
    flags = ["evaluate", f"--run_dir={run.directory}", "--baselines=random", "--eval_episodes=4"]
    conditions = '--conditions={"gain": [0.5, 2], "length": 5}'
    evaluate.main([*flags, conditions, f"--plot={tmp_path / 'episode.png'}", "--json"])
    result = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert (tmp_path / "episode.png").stat().st_size > 10_000
    assert [x["arguments"].get("gain") for x in result["conditions"]] == [None, 0.5, 2]

    env, returns = Tank(length=5, gain=2), []
    for seed in tfrl.envs.batch.derive_seeds(1, 4):
        observation, rule, total = env.reset(seed=seed)[0], PI(), 0
        for _ in range(5):
            observation, reward, *_ = env.step(np.float32(rule(observation)))
            total += reward
        returns.append(total)
    scores = result["conditions"][2]["scores"]
    theirs, reach = scores["controller"], 3.182446 * np.std(returns, ddof=1) / 2
    np.testing.assert_allclose(
        theirs["return"], np.mean(returns) + np.array([0, -reach, reach]), rtol=1e-5
    )
    assert theirs["worst_return"] == pytest.approx(min(returns))
    assert theirs["travel"] == pytest.approx([abs(moves(env)).sum() / 4])
    assert theirs["policy_gain"][0] == pytest.approx(
        scores["policy"]["return"][0] - np.mean(returns), abs=1e-5
    )

    evaluate.main([*flags, '--conditions={"kind": ["box"]}'])
    assert "worst episode" in capsys.readouterr().out
    report.main(["report", f"--save_dir={tmp_path / 'runs'}", f"--output={tmp_path / 'report'}"])
    page = (tmp_path / "report/acceptance.html").read_text()
    assert "kind = &#34;box&#34;" in page
    assert "of 2 conditions" in page
    assert "Out of date" not in page
    with pytest.raises(tfrl.UsageError, match="colour"):
        evaluate.main([*flags, '--conditions={"colour": [1]}'])


def test_collect_records_a_rule_without_a_run(tmp_path):
    flags = [f"--env_name={TANK}", "--baselines=tests.tank:PI", '--env_kwargs={"length": 4}']
    collect.main(["collect", *flags, "--num_steps=8", f"--output={tmp_path / 'log.hdf5'}"])
    with h5py.File(tmp_path / "log.hdf5") as file:
        rules = [PI()] * 4 + [PI()] * 4
        wanted = [rule(x) for rule, x in zip(rules, file["observations"], strict=True)]
        np.testing.assert_allclose(file["actions"], wanted, atol=1e-4)


@pytest.mark.long
def test_max_minutes_finishes_a_run_and_more_of_them_go_on(train, train_offline):
    for start in train, train_offline:
        first = start(max_timesteps=10**9, max_minutes=0.005)
        assert first.summary["finished"]
        assert start(max_timesteps=10**9, max_minutes=0.005).summary == first.summary
        longer = start(max_timesteps=10**9, max_minutes=first.summary["wall_time"] / 60 + 0.02)
        assert longer.directory == first.directory
        assert longer.summary["steps"] > first.summary["steps"]


@pytest.mark.long
@pytest.mark.parametrize("kind", ["box", "discrete"])
def test_it_beats_a_poor_controller(tmp_path, kind):
    rule = PI if kind == "box" else bang_late
    settings = {"max_timesteps": 2_000, "update_boost": 8, "history": "off", "save_dir": tmp_path}
    run = tfrl.train_online(
        TANK, env_kwargs={"kind": kind}, controller=rule, quiet=True, **settings
    )
    assert run.summary["verdict"]["kept"] == "learner"
    assert run.summary["verdict"]["gain"][1] > 1


def bang_late(observation):
    return 1 + int(observation[0] < -2) - int(observation[0] > 2)


@pytest.mark.long
def test_it_gives_up_return_to_keep_a_cost_limit(tmp_path):
    def make():  # A high level pays, so the best return breaks the limit.
        env = Tank(length=20)
        return gymnasium.wrappers.TransformReward(env, lambda _: 1e-3 * min(env.level, 4))

    settings = {"max_timesteps": 5_000, "update_boost": 8, "history": "off", "save_dir": tmp_path}
    verdict = tfrl.train_online(make, cost_limit=4, quiet=True, **settings).summary["verdict"]
    assert verdict["kept"] == "learner"
    assert verdict["cost"][2] <= 4
    assert verdict["return"][0] > 0.008
