"""Checking names that come from a file and not from the user, before they are imported or called.

A run or a data set may be someone else's. So such a name may lead to the user's own code, or to a
library's environment or agent, but neither into the folder that it came with nor to any other
function of a library.
"""

import functools
import importlib.machinery
import importlib.metadata
import importlib.util
import json
import os
import pkgutil
import re
import site
import sys
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from tfrl.errors import UsageError

# The settings that can name code, and those that can name a file for an environment to read.
NAMING = ("agent", "env_name", "baselines", "teacher", "controller")
ARGUMENTS = ("env_kwargs", "eval_env_kwargs")
UNNAMED = "<object>"  # stands for a controller that cannot be imported by any name

_ENV_MAKER = re.compile(r"(make|create|build)\w*_env|(parallel_)?env")
_FRAMEWORKS = re.compile(r"(gymnasium|pettingzoo|tfrl)\b", re.IGNORECASE)
_BASES = {"Env", "VectorEnv", "ParallelEnv", "Agent"}
_WRITTEN_BY_TOOLS = (
    "checkpoints/policy-graph",
    "checkpoints/policy-latest.zip",
    "checkpoints/state-*.zip",
    "data/main_data.hdf5",
    "data/0/part-*",
    "main_data.hdf5",
)


def holds_run_or_data(folder: Path) -> bool:
    """Whether a folder is that of a run or of a Minari data set, and so no place for code."""
    return any(any(folder.glob(pattern)) for pattern in _WRITTEN_BY_TOOLS)


def is_stored(file: str | os.PathLike[str]) -> bool:
    """Whether a file of settings is a run's or a search's."""
    folder = Path(file).expanduser().parent
    return holds_run_or_data(folder) or (folder / "search.json").exists()


def check_file(
    values: Mapping[str, Any], file: str | os.PathLike[str], given: Collection[str] = ()
) -> None:
    """Applies `check_stored` to a file of settings, which may be the user's own work."""
    check_stored(values, Path(file).expanduser().parent, given, by_user=not is_stored(file))


def check_stored(
    values: Mapping[str, Any], folder: Path, given: Collection[str] = (), by_user: bool = False
) -> None:
    """Refuses the settings, of a file in `folder`, that only the user may give.

    The settings that `given` lists came from the user, and pass. A file that was written `by_user`
    may lie among the user's code, and may name any file as an argument.
    """
    for key in NAMING:
        if key in given:
            continue
        text = str(values.get(key) or "")
        for name in map(str.strip, text.split(",") if key == "baselines" else [text]):
            is_code = ":" in name or ("." in name and key not in ("agent", "env_name"))
            if is_code and (objection := _objection(name, folder, by_user)):
                raise UsageError(
                    f"{key} in {folder} names {name}, which {objection}. A file may be someone "
                    f"else's, so tfrl does not run that. If you trust it, give --{key}={text} "
                    "yourself."
                )
    if by_user:
        return
    module, colon, _ = str(values.get("env_name")).partition(":")
    for key in ARGUMENTS:
        if key in given:
            continue
        for text in _texts(_parsed(values.get(key))):
            if _leads_astray(text, folder, module if colon else "gymnasium"):
                raise UsageError(
                    f"{key} in {folder} names {text}. That folder may be someone else's, so tfrl "
                    f"does not let it choose such a file. If you trust it, give --{key} yourself "
                    "(to evaluate, --eval_env_kwargs), or move the file into the working folder "
                    "and correct the stored path."
                )


def _objection(name: str, folder: Path, by_user: bool) -> str | None:
    """Says why `module:attribute` may not be run, or returns None if it may."""
    module, _, attribute = name.partition(":")
    if module not in sys.modules and _came_with(module, folder, by_user):
        return "is code that came with it"
    no_env = "is a library's, and neither an environment nor an agent"
    if _kind(module) == "library" or "__main__" in module.split(".")[1:]:
        return no_env
    if not re.fullmatch(r"[\w.]*", attribute):  # an id, which Gymnasium looks up in its registry
        return None
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError):  # which its use will explain
        return None
    # A module also offers all that it has imported.
    home = module if isinstance(found, functools.partial) else getattr(found, "__module__", None)
    kinds = {_kind(module), _kind(home or "builtins")}
    if kinds == {"own"} or not callable(found):
        return None
    if isinstance(found, type):
        bases = (base for base in found.__mro__ if _FRAMEWORKS.match(base.__module__))
        return None if any(base.__name__ in _BASES for base in bases) else no_env
    return None if "library" not in kinds and _ENV_MAKER.fullmatch(attribute) else no_env


def _places(module: str) -> list[Path]:
    """The file or folders of a module's top package, which are found without running it."""
    top = module.partition(".")[0]
    if top in ("", "__main__"):
        return []
    if top in sys.modules:
        spec = getattr(sys.modules[top], "__spec__", None)
    else:
        spec = importlib.util.find_spec(top)
    # A worker's process looks in the working folder, even if this one does not.
    spec = spec or importlib.machinery.PathFinder.find_spec(top, [str(Path.cwd())])
    if not spec:
        return []
    files = [spec.origin] if spec.has_location and spec.origin else []
    places = [*(spec.submodule_search_locations or files)]
    if not files and "." in module:  # a namespace package, whose parts may have different owners
        inner = module.split(".")[1]
        places = [p for p in places if importlib.machinery.PathFinder.find_spec(inner, [p])]
    return [Path(each).absolute() for each in places]


def _forms(path: Path) -> set[Path]:
    """The path with and without its links followed, as either could hide where it lies."""
    return {Path(os.path.abspath(path)), path.parent.resolve() / path.name, path.resolve()}  # noqa: PTH100


def _is_within(path: Path, folder: Path) -> bool:
    return any(inner.is_relative_to(outer) for inner in _forms(path) for outer in _forms(folder))


def _came_with(module: str, folder: Path, by_user: bool = False) -> bool:
    """Whether a module lies in the folder, or around it, as when a whole sweep was sent."""
    either_or_both = all if by_user else any
    return _kind(module) == "own" and any(
        either_or_both([_is_within(place, folder), _is_within(folder, place)])
        for place in _places(module)
    )


def _kind(module: str) -> Literal["own", "environments", "library"]:
    """Whether a module is the user's, of a published package for Gymnasium, or of another."""
    top, places = module.partition(".")[0], _places(module)
    if _FRAMEWORKS.fullmatch(top):
        return "environments"
    standard = Path(os.__file__).parent.parent
    if top in (*sys.stdlib_module_names, "test") and all(_is_within(p, standard) for p in places):
        return "library"
    sites = [*site.getsitepackages(), site.getusersitepackages()]
    sites += [entry for entry in sys.path if entry.endswith(("site-packages", "dist-packages"))]
    if not any(_is_within(place, Path(each)) for place in places for each in sites):
        return "own"
    packages = [*map(importlib.metadata.distribution, _distributions().get(top, []))]
    needed = [name for package in packages for name in package.requires or ()]
    if all(map(_is_unpublished, packages)) or any(re.match(r"tfrl\b", name) for name in needed):
        return "own"
    return "environments" if any(map(_FRAMEWORKS.match, needed)) else "library"


_distributions = functools.cache(importlib.metadata.packages_distributions)


def _is_unpublished(package: importlib.metadata.Distribution) -> bool:
    """Whether pip has noted that it installed this from a folder, a file or a repository."""
    by_conda = "conda" in (package.read_text("INSTALLER") or "")  # which builds all from folders
    return package.read_text("direct_url.json") is not None and not by_conda


def _parsed(arguments: Any) -> Any:
    try:
        return json.loads(arguments) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):  # which parsing the setting will explain
        return None


def _texts(value: Any) -> Iterator[str]:
    pending = [value]
    while pending:
        if isinstance(each := pending.pop(), dict | list):
            pending += each.values() if isinstance(each, dict) else each
        elif isinstance(each, str):
            yield each


def _leads_astray(text: str, folder: Path, env_module: str) -> bool:
    """Whether an argument names what came with the folder, or a far file for a library to read."""
    if re.fullmatch(r"\w+[.:]\S+", text) and _came_with(text.partition(":")[0], folder):
        return True
    path = Path(os.path.expanduser(text))  # noqa: PTH111, as it takes any text
    if not (text and os.path.exists(path)):  # noqa: PTH110, likewise
        return ".." in path.parts and _kind(env_module) != "own"  # from the library's own assets
    far = not _is_within(path.resolve(), Path.cwd())
    return _is_within(path, folder) or (far and _kind(env_module) != "own")
