import json
import os
import shutil
import sys
from pathlib import Path
from unittest import mock

import pytest

import tfrl
from tests.helpers import ROOT, run_isolated
from tfrl.config.fields import section
from tfrl.config.flags import parse_sections
from tfrl.runs.folder import save_settings
from tfrl.runs.summary import write_summary
from tfrl.studies import cluster
from tfrl.studies.planning import RayConfig
from tfrl.studies.sweep import SweepConfig, plan_runs
from tfrl.training.resolution import ONLINE, resolve


def plan(*flags):
    argv = ["sweep", *flags]
    given = parse_sections(argv, "", [SweepConfig, RayConfig], True)
    return plan_runs(section(SweepConfig, given), section(RayConfig, given), argv)


def test_each_flag_goes_to_the_agents_that_have_it():
    flags = "--agents=sac, ppo", "--env_names=A,B", "--seeds=0,1", '--grid={"tau": [0.1, 0.2]}'
    runs = plan(*flags, "--num_epochs", "3", "--discount=0.5", "--nolearn_temperature")
    assert len({run.directory for run in runs}) == len(runs) == 8 + 4
    assert {run.arguments["discount"] for run in runs} == {0.5}
    assert [runs[0].arguments["learn_temperature"], runs[-1].arguments["num_epochs"]] == [False, 3]


def test_d4rl_names_make_it_offline_and_any_flag_can_be_swept():
    runs = plan("--env_names=hopper-medium-v2", '--grid={"max_timesteps": [10, 20]}')
    assert [(run.mode, run.steps) for run in runs] == [("offline", 10), ("offline", 20)]


def test_a_run_is_named_by_what_differs_and_found_again(tmp_path):
    def names(*flags):
        runs = plan("--agents=sac", "--env_names=A", f"--save_dir={tmp_path}", *flags)
        for run in runs:  # as if it had begun
            run.directory.mkdir(exist_ok=True)
            settings = resolve(ONLINE, run.arguments, None)
            save_settings(run.directory, settings)
            write_summary(run.directory, [], {}, finished=False, **settings.for_summary())
        return [run.directory.name.removeprefix("sac-A-seed42") for run in runs]

    grid = '--grid={"hidden_sizes": [[8, 8], [256, 256]], "max_timesteps": [10]}'
    first = ["-hidden_sizes=8_8,max_timesteps=10", "-hidden_sizes=256_256,max_timesteps=10"]
    assert names(grid) == names(grid) == first
    other = [f"{name},discount=0.6" for name in first]
    assert names(grid, "--discount=0.6") == names(grid, "--discount=0.6") == other
    assert names() == [""]
    shutil.move(tmp_path / "sac-A-seed42", tmp_path / "sac-A-seed42-mine")
    assert names() == [""]  # and not the folder that its user has named
    assert names('--grid={"tau": [0.005, 0.1]}') == ["", "-tau=0.1"]  # the first is the default
    assert names('--grid={"max_timesteps": [7]}') == ["-max_timesteps=7"]

    alike = {"env_kwargs": [{"a": "../x"}, {"a": "../ x"}, {"a": "../  x"}]}
    paths = names(f"--grid={json.dumps(alike)}")
    assert paths == ["-env_kwargs=a_.._x", "-env_kwargs=a_.._x,2", "-env_kwargs=a_.._x,3"]
    alike["env_kwargs"].reverse()
    assert names(f"--grid={json.dumps(alike)}") == paths[::-1]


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


def test_a_secret_is_left_out_of_a_runs_name():
    runs = plan("--env_names=A", '--grid={"env_kwargs": [{"token": "abc1"}, {"token": "abc2"}]}')
    assert len({run.directory for run in runs}) == 2
    assert not any("abc" in run.directory.name for run in runs)
    assert runs[0].arguments["env_kwargs"] == {"token": "abc1"}


def test_only_rays_own_processes_get_another_home(tmp_path):
    seen, ray = [], mock.MagicMock()
    ray.init.side_effect = lambda *_, **__: seen.extend(map(os.getenv, ["HOME", "USERPROFILE"]))
    with mock.patch.dict(os.environ, HOME=str(tmp_path)), mock.patch.dict(sys.modules, ray=ray):
        before = os.getenv("USERPROFILE")
        with cluster._connected(None):
            assert (os.getenv("HOME"), os.getenv("USERPROFILE")) == (str(tmp_path), before)
            assert all(Path(home, "ray_bootstrap_config.yaml").exists() for home in seen)
