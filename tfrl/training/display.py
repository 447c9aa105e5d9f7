"""What a live run shows: lines and a progress bar in the terminal, and a plot of its curves."""

import contextlib
import importlib.util
import shlex
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from tfrl.errors import UsageError, did_you_mean, needs_extra
from tfrl.eval.evaluation import SPREAD
from tfrl.types import COST_SCORE, SCORE, Record


def return_text(value: float) -> str:
    """Formats a return, with more decimals or an exponent if it is small."""
    if 0 < abs(value) < 0.01:
        return f"{value:.3g}"
    return f"{value:.{3 if abs(value) < 10 else 1}f}"


def _bar_class() -> Any:
    """A notebook with widgets gets a widget, because printed lines would tear a bar of text."""
    if "ipykernel" in sys.modules and importlib.util.find_spec("ipywidgets"):
        return importlib.import_module("tqdm.auto").tqdm
    return tqdm


class Display:
    """Prints lines on standard output, above a progress bar on standard error.

    A closed pipe is ignored: Ctrl-C also ends a `tee` behind the command, which must still save.
    """

    def __init__(self, quiet: bool) -> None:
        self._quiet = quiet
        self._bar: tqdm | None = None

    def say(self, line: str) -> None:
        """Prints a line without tearing the bar."""
        if not self._quiet:
            with contextlib.suppress(BrokenPipeError):
                tqdm.write(line)
                sys.stdout.flush()

    def opening(self, directory: Path | None, step: int, lines: Sequence[str]) -> None:
        """Says where the run is, and first of all whether it resumes."""
        if directory is None:
            self.say("\n".join(["Training without a folder, so nothing is saved.", *lines]))
            return
        self.say(f"Resuming {directory} at step {step:,}." if step else f"Training in {directory}.")
        self.say("\n".join(lines))
        self.say(f"Curves: tensorboard --logdir {shlex.quote(str(directory.parent))}")

    @contextlib.contextmanager
    def bar(self, step: int, total: int) -> Iterator[None]:
        """Shows a progress bar during the block. A log file sees the bar once a minute."""
        watched = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._bar = bar = _bar_class()(
            initial=step,
            total=total,
            unit="step",
            disable=self._quiet,
            dynamic_ncols=True,
            mininterval=0.5 if watched else 60,
            maxinterval=60,
            miniters=1,
        )
        try:
            yield
        finally:
            with contextlib.suppress(BrokenPipeError):
                bar.close()

    def move_bar(self, step: int) -> None:
        """Moves the progress bar, if there is one, to that step."""
        if self._bar is not None:
            with contextlib.suppress(BrokenPipeError):
                self._bar.update(min(step, self._bar.total) - self._bar.n)

    def show_return(self, record: Record) -> None:
        """Has the bar show the latest return: of training's episodes, or else of an evaluation."""
        latest = record.get("train/returns", record.get(SCORE))
        if self._bar is not None and latest is not None:
            name = "training return" if "train/returns" in record else "return"
            self._bar.set_postfix_str(f"{name} {return_text(latest)}", refresh=False)

    def evaluation(self, record: Record, kept: bool) -> None:
        """Prints a line for an evaluation or, where there is no environment, for the losses."""
        parts = [f"step {record['step']:>9,}"]
        if SCORE not in record:
            parts += ["policy saved"] if kept else []
            parts += [f"{tag[6:]} {value:>9.4g}" for tag, value in record.items() if "loss" in tag]
        else:
            mean, spread = (return_text(record[tag]) for tag in (SCORE, f"eval/{SPREAD}"))
            parts.append(f"return {mean:>9} +- {spread:<7}")
            parts += [f"cost {return_text(record[COST_SCORE]):>7}"] if COST_SCORE in record else []
            parts.append(f"episode length {record['eval/average episode length']:>6.0f}")
        success = record.get("eval/info/is_success", record.get("eval/info/success"))
        if success is not None:
            parts.append(f"success {success:>4.0%}")
        if "eval/normalized score" in record:
            parts.append(f"normalized score {record['eval/normalized score']:>6.1f}")
        self.say("   ".join(parts))

    def finished_already(self, directory: Path, summary: dict[str, Any]) -> None:
        """Says that a command has nothing left to do, and how to train on."""
        self.say(
            "A larger max_timesteps or max_minutes extends a run. If a learning-rate schedule "
            "follows max_timesteps, that starts anew; tfrl.Trainer can lengthen the schedule. "
            "--noresume starts a new folder."
        )
        self.closing(f"{directory} has finished already", summary)

    def closing(self, news: str, summary: dict[str, Any]) -> None:
        """Ends a sentence about a finished run with its scores, or with how to estimate them."""
        verdict = f" {summary['verdict']['sentence']}" if "verdict" in summary else ""
        if summary["last_score"] is None and summary["mode"] == "online":
            self.say(f"{news}.{verdict}")
            return
        if summary["last_score"] is None:
            self.say(
                f"{news}: no environment scored it. To estimate it from a log, give "
                "`tfrl evaluate` this folder as --run_dir, and --dataset."
            )
            return
        last, best = (return_text(summary[name]) for name in ("last_score", "best_score"))
        scored = summary["baselines"].items()
        others = ", ".join(f"{name} {return_text(score)}" for name, score in scored)
        self.say(
            f"{news}: last return {last}, best {best} at step {summary['best_step']:,}."
            + (f" Baselines: {others}." if others else "")
            + (f" {summary['collapse']}" if "collapse" in summary else verdict)
        )


def plot_records(records: Sequence[Record], tags: Sequence[str], title: str) -> Any:
    """Plots the tags on new Matplotlib axes: by default the returns or, if none, the losses."""
    logged = dict.fromkeys(tag for record in records for tag in record)
    known = [tag for tag in logged if tag not in ("step", "wall_time")]
    if not known:
        raise UsageError("Nothing has been logged yet. Learn for at least log_interval steps.")
    for tag in tags:
        if tag not in known:
            hint = did_you_mean(tag, known)
            raise UsageError(f"Nothing is logged as {tag}.{hint} There are: {', '.join(known)}.")
    returns = [t for t in known if t in (SCORE, "train/returns") or t.startswith("baseline/")]
    label = "return" if returns and not tags else None
    with needs_extra("report", "Plotting"):
        from matplotlib import pyplot

    _, axes = pyplot.subplots(figsize=(7, 4), layout="constrained")
    for tag in tags or returns or [tag for tag in known if tag.endswith("loss")] or known:
        steps, values = zip(*((r["step"], r[tag]) for r in records if tag in r), strict=True)
        if tag.startswith("baseline/"):
            color = f"C{len(axes.lines) + 2}"
            axes.axhline(values[-1], linestyle="--", color=color, label=tag)
        else:
            axes.plot(steps, values, marker="o" if len(steps) < 30 else None, label=tag)
    axes.set(title=title, xlabel="step", ylabel=label)
    axes.grid(alpha=0.3)
    axes.legend()
    return axes
