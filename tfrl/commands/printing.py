"""The results of `evaluate` and `export` as text for a terminal."""

import dataclasses
from typing import Any

from tfrl.eval.offline.verdict import Estimate
from tfrl.training.display import return_text
from tfrl.wrappers.rows import list_labels


def print_scores(result: dict[str, Any]) -> None:
    """Prints what `score_policy` returns."""
    count = len(result["returns"])
    episodes = f"{count} episodes" if count > 1 else "1 episode"
    print(f"{result['env_name']}, policy of step {result['step']:,}, {episodes}")
    print(f"  return            {_mean_and_std(result)}")
    if "normalized_score" in result:
        print(f"  normalized score  {result['normalized_score']:.1f}")
    print(f"  episode length    {result['mean_length']:.1f}")
    for name, mean in result["info"].items():
        print(f"  {f'info/{name}':16}  {mean:,.6g} at an episode's end")
    for name, scores in result["baselines"].items():
        print(f"  baseline {name}: return {_mean_and_std(scores)}")


def print_estimates(result: dict[str, Any]) -> None:
    """Prints what `estimate_policies` returns."""
    parts = [f"Baseline {name}\n{_estimate(each)}" for name, each in result["baselines"].items()]
    if "policies" in result:
        found = _estimate(result)
        if len(result["policies"]) > 1:
            lines = [
                f"  step {p['step']:>9,}{found.number(p['estimated_return']):>12}   "
                f"{found.number(p['low'])} to {found.number(p['high'])}"
                for p in result["policies"]
            ]
            title = "The run's policies by estimated return, best first, with 95% intervals:"
            parts.append("\n".join([title, *lines]))
        parts.append(f"Policy of step {found.details['step']:,}\n{found}")
    print("\n\n".join(parts))


def print_signature(signature: dict[str, Any]) -> None:
    """Prints the inputs and outputs that `export_policy` returns, with what each stands for."""
    for side in ("input", "output"):
        for name, spec in signature[f"{side}s"].items():
            shape = ", ".join(map(str, ["batch", *spec.shape[1:]]))
            line = f"  {side:6}  {name}: {spec.dtype.name} [{shape}]"
            if name in signature["columns"]:
                line += f"  column {signature['columns'][name]!r}"
            if name in signature["players"]:
                line += f"  player {signature['players'][name]!r}"
            labels = signature["labels"].get("action" if name == "action_mask" else name, ())
            print(f"{line}  {list_labels(labels)}".rstrip())
            if name == "observations":
                for part, (start, end) in signature["parts"].items():
                    print(f"            observations[:, {start}:{end}] is {part!r}")


def _mean_and_std(scores: dict[str, Any]) -> str:
    return f"{return_text(scores['mean_return'])} +- {return_text(scores['std_return'])}"


def _estimate(fields: dict[str, Any]) -> Estimate:
    return Estimate(**{field.name: fields[field.name] for field in dataclasses.fields(Estimate)})
