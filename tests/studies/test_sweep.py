import pytest

import tfrl
from tests.helpers import ROOT, run_isolated
from tfrl import cli
from tfrl.config import section
from tfrl.studies.planning import SweepConfig, plan_runs


def plan(*flags):
    argv = ["sweep", *flags]
    return plan_runs(section(SweepConfig, cli.parse_sections(argv, "", [SweepConfig], True)), argv)


def test_each_flag_goes_to_the_agents_that_have_it():
    flags = "--agents=sac, ppo", "--env_names=A,B", "--seeds=0,1", '--grid={"tau": [0.1, 0.2]}'
    runs = plan(*flags, "--num_epochs", "3", "--discount=0.5", "--nolearn_temperature")
    assert len({run.directory for run in runs}) == len(runs) == 8 + 4
    assert {run.arguments["discount"] for run in runs} == {0.5}
    assert [runs[0].arguments["learn_temperature"], runs[-1].arguments["num_epochs"]] == [False, 3]


def test_d4rl_names_make_it_offline_and_any_flag_can_be_swept():
    runs = plan("--env_names=hopper-medium-v2", '--grid={"max_timesteps": [10, 20]}')
    assert [(run.mode, run.steps) for run in runs] == [("offline", 10), ("offline", 20)]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--agents=sac,tdd3"], "Did you mean td3"),
        (["--dicsount=1"], "Did you mean --discount"),
        (['--grid={"actor_rl": [1]}'], "Did you mean actor_lr"),
        (['--grid={"tau": [0.5, 2]}'], "at most 1"),
        (['--grid={"tau": 0.5}'], "one list"),
        (["--seeds=1,2", "--seed=3"], "both one value and a list"),
        (["--scale_observations", "--normalize_observations"], "not both"),
        (["--run_name=a"], "names its runs itself"),
    ],
)
def test_a_mistake_ends_it_before_any_run(flags, message):
    with pytest.raises(tfrl.UsageError, match=message):
        plan("--env_names=A", *flags)


@pytest.mark.long
def test_on_real_ray_nodes_one_of_which_is_killed(tmp_path):
    run_isolated(ROOT / "tests/studies/cluster_scenario.py", tmp_path)
