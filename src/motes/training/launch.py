"""Finding out whether this process trains alone or was started by torchrun."""

import functools
import os

from motes.training.process_group import ProcessGroup


@functools.cache
def current_process_group() -> ProcessGroup:
    """Under torchrun, the first call waits until the other processes have made it too."""
    if "LOCAL_RANK" not in os.environ or os.environ.get("WORLD_SIZE", "1") == "1":
        return ProcessGroup()
    from motes.training.distributed import DistributedGroup

    return DistributedGroup()
