"""The trainers that users hold, by their folders."""

import logging
import weakref
from pathlib import Path
from typing import Any

from tfrl.training.state import Phase

OPEN: "weakref.WeakValueDictionary[Path, Any]" = weakref.WeakValueDictionary()


def close_earlier(directory: Path) -> None:
    """A notebook's cell that is run again opens its run while the earlier trainer still has it."""
    earlier = OPEN.get(directory.resolve())
    if earlier and earlier._phase == Phase.IDLE:
        earlier.close()
        logging.getLogger(__name__).warning(f"An earlier trainer of {directory} is now closed.")
