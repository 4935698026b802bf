"""Settings of `submit`."""

from pathlib import Path

from pydantic import Field

from tomoloop.settings.base import Settings
from tomoloop.settings.types import Location

WORD = r"^[\w.,:@&|+-]+$"  # These end up in a batch script.


class SubmitSettings(Settings):
    """Send a command to SLURM."""

    command: list[str] = Field(min_length=1)
    """After `--`, a command that trains, or segment, denoise or pick, with its flags."""
    gpus: int | None = Field(default=None, ge=0, le=64)
    """GPUs on each node. By default one, unless the command needs none."""
    nodes: int = Field(default=1, ge=1, le=1024)
    """For training: the nodes that share each batch."""
    jobs: int = Field(default=1, ge=1, le=1000)
    """For segment, denoise and pick: the size of the array that shares the tomograms."""
    cpus: int = Field(default=8, ge=1, le=1024)
    """Cores for each GPU, or for a job without one."""
    memory: int | None = Field(default=None, ge=1)
    """GB on each node. By default the cluster's."""
    hours: float = Field(default=4, gt=0, le=10_000)
    """The time limit. A job that reaches it is queued again, and goes on, up to 10 times."""
    partition: str | None = Field(default=None, pattern=WORD)
    """SLURM's partition."""
    account: str | None = Field(default=None, pattern=WORD)
    """The account to charge."""
    qos: str | None = Field(default=None, pattern=WORD)
    """SLURM's quality of service."""
    constraint: str | None = Field(default=None, pattern=WORD)
    """Features that the nodes must have."""
    logs: Location = Path("slurm")
    """The folder for the jobs' scripts and output."""
    wait: bool = False
    """Wait for the jobs, print their output, and fail if they do."""
    local: bool = False
    """Run the jobs on this machine, to try a submission."""
