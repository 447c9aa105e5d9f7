"""`public_api.txt` lists the names, arguments and flags that the manual shows, and no others.

After a change to either, run `python -m tests.test_public_api`, and review the list's difference:
a name that leaves it breaks a promise, and needs an upgrade step in the changelog.
"""

import contextlib
import functools
import importlib
import inspect
import io
import re

from tests.helpers import ROOT
from tfrl.agents.catalogue import AGENTS, find_agent
from tfrl.envs.batch import Episode
from tfrl.envs.resume import TrainingEnvs
from tfrl.eval.offline.estimate import Estimate

LISTING = ROOT / "tests/public_api.txt"
PACKAGES = "tfrl", "tfrl.agents", "tfrl.losses", "tfrl.networks", "tfrl.replay"
# Users are handed these, and never make them.
MADE_BY_TFRL = "Dataset", "Episode", "Networks", "Policy", "Run", "Spec", "Trainer", "TrainingEnvs"
# Members that are not promised, though the manual has their names in another sense.
INTERNAL = {
    "Adam": {"rate", "trains"},
    "Agent": {"data_parallel", "on_discrete", "survey"},
    "Collector": {"episode", "last_action", "play", "reset"},
    "Dataset": {"rows", "table", "task", "units"},
    "Prioritized": {"open"},
    "RMSprop": {"rate", "trains"},
    "Spec": {"players"},
    "TFUniformReplayBuffer": {"blocks", "keep_latest"},
    "Transition": {"arrays"},
    "Uniform": {"open"},
}


@functools.cache
def shown():
    """The words in the code of the manual's pages and examples."""
    pages = (page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")])
    code = [text for page in pages for text in re.findall(r"(?s)```.*?```|`[^`]+`", page)]
    code += [example.read_text() for example in ROOT.glob("examples/*.py")]
    return set(re.findall(r"\w+", " ".join(code)))


def arguments(function):
    """Each with its position, if it has one, and a plain default: a caller may rely on all."""
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    return {
        (f"{index}:" if p.kind == p.POSITIONAL_OR_KEYWORD else "")
        + p.name
        + (f"={p.default}" if isinstance(p.default, str | int | float | None) else "")
        for index, p in enumerate(parameters)
    }


def members(owner):
    ours = [base for base in owner.__mro__ if base.__module__.startswith("tfrl")]
    names = {name for base in ours for name in [*vars(base), *inspect.get_annotations(base)]}
    names -= {"__init__"} if owner.__name__ in MADE_BY_TFRL else set()
    names -= INTERNAL.get(owner.__name__, set())
    return {name for name in names & shown() if not name.startswith("_")} | (
        names & {"__init__", "__call__", "__getitem__", "__len__", "__add__", "__enter__"}
    )


def flags(command, *chosen):
    with contextlib.redirect_stdout(io.StringIO()) as shown, contextlib.suppress(SystemExit):
        importlib.import_module(f"binaries.{command}").main([command, *chosen, "--help"])
    return set(re.findall(r"(?m)^  (--\w+)=", shown.getvalue()))


def offered():
    api = {
        "tfrl.Collector.episodes[]": members(Episode),
        "tfrl.estimate()": members(Estimate),
        "tfrl.Trainer.envs": members(TrainingEnvs),
    }
    for package in map(importlib.import_module, PACKAGES):
        api[package.__name__] = set(package.__all__) & shown()
        for name in api[package.__name__]:
            value, path = getattr(package, name), f"{package.__name__}.{name}"
            if not inspect.isclass(value):
                api[path] = arguments(value)
                continue
            api[path] = members(value)
            for member in members(value):
                if inspect.isfunction(method := getattr(value, member, None)):
                    api[f"{path}.{member}"] = arguments(method)
    for path in (ROOT / "binaries").glob("*.py"):
        if not path.stem.startswith("train_"):
            api[path.stem] = flags(path.stem)
    for agent in AGENTS:
        for mode in find_agent(agent).modes:
            api[f"train_{mode} --agent={agent}"] = flags(f"train_{mode}", f"--agent={agent}")
    return {(owner, name) for owner, names in api.items() for name in names}


def listed():
    lines = (line.split(": ") for line in LISTING.read_text().splitlines())
    return {(owner, name) for owner, names in lines for name in names.split()}


def test_nothing_listed_is_gone_and_nothing_new_is_unlisted():
    now, then = offered(), listed()
    assert not then - now, "Programs written against a release use these."
    assert not now - then, __doc__


if __name__ == "__main__":
    by_owner = {}
    for owner, name in sorted(offered()):
        by_owner.setdefault(owner, []).append(name)
    LISTING.write_text("".join(f"{k}: {' '.join(names)}\n" for k, names in by_owner.items()))
