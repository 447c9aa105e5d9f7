"""The `tfrl` command: `tfrl NAME ...` is `python -m binaries.NAME ...`."""

import re
import runpy
import sys
from pathlib import Path

from tfrl import __version__
from tfrl.config.stored_names import holds_run_or_data
from tfrl.errors import did_you_mean

COMMANDS = {
    "train_online": "Train an agent in a simulator.",
    "train_offline": "Train an agent on a log.",
    "evaluate": "Score a policy in its simulator, or estimate its value from a log.",
    "export": "Write a policy as a SavedModel, a TFLite file or an ONNX file.",
    "inspect_dataset": "Show how a log is read, and what is suspect in it.",
    "collect": "Record a policy's experience as a data set.",
    "sweep": "Train many agents, tasks, seeds and settings side by side.",
    "tune": "Search for an agent's best settings on your task.",
    "report": "Draw a page that compares runs.",
}


def main() -> None:
    """Runs the command that the first argument names, or lists them all."""
    name = sys.argv[1] if len(sys.argv) > 1 else "--help"
    if name in ("-h", "--help"):
        lines = "".join(f"  {command:17}{about}\n" for command, about in COMMANDS.items())
        print(f"Usage: tfrl COMMAND [FLAGS]\n\n{lines}\n`tfrl COMMAND --help` lists its flags.")
    elif name == "--version":
        print(f"tfrl {__version__}")
    elif name in COMMANDS:
        del sys.argv[1]
        # Inside someone else's run, a file such as numpy.py would take the library's place.
        names_code = any(re.search(r"(^|[=,])[\w.]+:\w", word) for word in sys.argv[1:])
        if names_code or not holds_run_or_data(Path.cwd()):
            sys.path.insert(0, str(Path.cwd()))  # as `python -m` has it, for my_module:name
        runpy.run_module(f"binaries.{name}", run_name="__main__", alter_sys=True)
    else:
        sys.exit(f"Error: Unknown command {name}.{did_you_mean(name, COMMANDS)} `tfrl` lists them.")


if __name__ == "__main__":
    main()
