import xml.etree.ElementTree as ET

import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.agents.cases import SPECS, batch, values
from tests.agents.oracle import SEED, make
from tests.helpers import discrete
from tfrl.agents import Spec
from tfrl.agents.prolonet.rules import read_rules
from tfrl.training.resolution import ONLINE, resolve

SPEC = Spec(6, discrete(2))
CARTPOLE = resolve(ONLINE, {"agent": "prolonet", "env_name": "CartPole-v1"}, None).values["rules"]
CARTPOLE = CARTPOLE.replace("sharpness = 10", "")  # the paper's, which the worked numbers assume
STATES = tf.constant([[0, 0, 0, 0], [0, 0, 0.1, 0], [0.5, -1, -0.1, 1]])
HEAD = "features = x, v, angle, spin\nactions = left, right\n"


def test_the_papers_tree_gives_the_papers_numbers():
    tree = make("prolonet", SPEC, rules=CARTPOLE).actor
    expected = [[0.48192, 0.51808], [0.45987, 0.54013], [0.52844, 0.47156]]
    np.testing.assert_allclose(tree(STATES), expected, atol=1e-5)
    np.testing.assert_allclose(np.sum(tree.reach(STATES), axis=1), 1, rtol=1e-6)
    assert tree.size == 11


def test_sure_children_replace_their_leaves_and_the_text_gives_the_same_tree():
    agent = make("prolonet", SPEC, rules=CARTPOLE, max_splits=2)
    agent.deepen(SEED)
    assert agent.actor.size == 11
    sure, unsure = [[5.0, 0], [0, 5]], [[2.0, 0], [0, 2]]  # the mean of the latter's would pass
    agent.shadow.children.scatter_nd_update([[0], [1], [4], [7]], [unsure, sure, sure, sure])
    reach, twigs = agent.actor.reach(STATES).numpy(), agent.shadow.twigs.numpy()
    expected = agent.actor(STATES).numpy()
    for leaf in (1, 4):  # the third is one too many
        yes = tf.sigmoid(STATES @ twigs[leaf, :-1, None] - twigs[leaf, -1])
        expected += reach[:, leaf, None] * (5 * np.c_[yes, 1 - yes] - agent.actor.leaves[leaf])
    agent.deepen(SEED)
    assert (agent.actor.size, agent.shadow.trunk.size, agent.critics[0].size) == (13, 13, 11)
    np.testing.assert_allclose(agent.actor(STATES), expected, atol=1e-5)

    texts = agent.describe()
    again = make("prolonet", SPEC, rules=texts["rules.txt"])
    np.testing.assert_allclose(again.actor(STATES), expected, atol=1e-3)
    boxes = ET.fromstring(texts["tree.svg"]).findall("{*}rect[@rx]")
    assert len(boxes) == 13 + 14


def test_no_tree_moves_once_the_schedule_has_ended():
    agent = make(
        "prolonet", SPECS["discrete"], lr_schedule="linear", schedule_timesteps=16, max_splits=0
    )
    moved = []
    for _ in range(2):
        before = values(agent)
        agent.update(batch(agent, agent.spec), SEED)
        trees = "actor/leaves", "critics/0/leaves"
        moved.append([(values(agent)[tree] != before[tree]).any() for tree in trees])
    assert moved == [[True, True], [False, False]]


def test_both_optimisers_clip_their_gradients():
    agent = make("prolonet", SPECS["discrete"], max_gradient_norm=1e-3, max_splits=0)
    agent.update(batch(agent, agent.spec), SEED)
    for optimizer in (agent.actor_optimizer, agent.critic_optimizer):
        # After one step, RMSprop holds a hundredth of each squared entry.
        norm = np.sqrt(100 * sum(np.sum(square) for square in optimizer.squares))
        assert norm == pytest.approx(1e-3, rel=1e-4)


@pytest.mark.parametrize(
    ("condition", "weights", "threshold"),
    [
        ("x > 1", [1, 0, 0, 0], 1),
        ("Angle <= -0.5", [0, 0, -1, 0], 0.5),
        ("2*(x - v) + 1 > spin*3", [2, -2, 0, -3], -1),
        ("x and spin", [1, 0, 0, 1], 1.2),
    ],
)
def test_a_condition_becomes_weights_and_a_threshold(condition, weights, threshold):
    root = read_rules(f"{HEAD}\nIF {condition}:  # why\n\tleft\n\nelse: Right\n", 4, 2).root
    assert (root.weights.tolist(), root.threshold, root.yes, root.no) == (weights, threshold, 0, 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("if angel > 0: left\nelse: right", r"Line 3.*`if angel > 0: left`.*Did you mean angle"),
        ("if x > 0: left\nelse: up", "Line 4.*The actions are left, right"),
        ("if x > 0: left", "Line 3.*needs an `else:`"),
        ("if x > 0\n  left", "Line 3.*expected ':'"),
        ("sharpness = -5", "must be above 0"),
        ("actions = call, raise", "`raise` is a reserved word"),
        ("if x == 0: left\nelse: right", "one comparison"),
        ("if x * v > 0: left\nelse: right", r"`x \* v` is not a sum"),
        ("left\nright", "Line 4.*never be reached"),
        ("__import__('os').abort()", "expected `if`"),
        ("features = a, b", "the task has 4 features, not 2"),
        ("if x > 0: left\n" + "elif x > 0: left\n" * 300 + "else: left", "more than 256|too deep"),
    ],
    ids=lambda value: value[:20],
)
def test_wrong_rules_are_refused_with_the_line_and_the_cause(text, message):
    with pytest.raises(tfrl.UsageError, match=message):
        read_rules(HEAD + text, 4, 2)


@pytest.mark.long
def test_an_edited_file_makes_another_run_and_a_wrong_one_none(train, tmp_path):
    file, directories = tmp_path / "my.rules", set()
    file.write_text(HEAD + "up")
    with pytest.raises(tfrl.UsageError, match="up is unknown"):
        train("CartPole-v1", "prolonet", rules=file)
    assert not (tmp_path / "runs").exists()
    for action, name in enumerate(["left", "right"]):
        file.write_text(HEAD + name, encoding="utf-8-sig", newline="\r\n")
        run = train("CartPole-v1", "prolonet", rules=file, max_timesteps=1, max_splits=0)
        assert tfrl.load_policy(run.directory)(np.zeros(4)) == action
        assert (run.directory / "rules.txt").read_text().endswith(f"# {name}\n")
        directories.add(run.directory)
    assert len(directories) == 2


@pytest.mark.long
def test_a_random_tree_learns_what_a_teacher_does(train):
    seen = []

    def teacher(observation):
        seen.append(observation)
        return observation[2] + observation[3] > 0

    settings = {"rollout_length": 64, "num_envs": 4, "eval_interval": 0, "checkpoint_interval": 0}
    run = train(
        "CartPole-v1",
        "prolonet",
        rules=None,
        teacher=teacher,
        imitation_timesteps=3_000,
        max_timesteps=3_400,
        minibatch_size=16,
        **settings,
    )
    assert len(seen) == 1 + 12 * 256
    policy = tfrl.load_policy(run.directory)
    assert np.mean([policy(o) == (o[2] + o[3] > 0) for o in seen[-200:]]) > 0.9
    with pytest.raises(tfrl.UsageError, match=r"gave 2, which is not in Discrete\(2\)"):
        train("CartPole-v1", "prolonet", teacher=lambda observation: 2)
