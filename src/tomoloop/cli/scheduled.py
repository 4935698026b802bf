"""What a submitted job does on its node."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import submitit

from tomoloop.io.outputs import SUBMITTED_VARIABLE

SAVING_SECONDS = 60  # SLURM warns a job 90 s before its end.
STOPPED = (-signal.SIGTERM, 128 + signal.SIGINT, 128 + signal.SIGTERM)


@dataclass
class Scheduled:
    """A command that goes on from where it was, whenever its job starts again."""

    words: list[str]
    state: Path | None
    """The file that says that there is a run to resume."""
    submitted: float
    _child: subprocess.Popen[bytes] | None = field(default=None, init=False)

    def __call__(self) -> None:
        if submitit.JobEnvironment().num_tasks > 1:
            submitit.helpers.TorchDistributedEnvironment().export(False, overwrite=True)
        resume = self.state and self.state.exists() and "--resume" not in self.words
        self._child = child = subprocess.Popen(
            [sys.executable, "-u", "-m", "tomoloop", *self.words, *["--resume"] * bool(resume)],
            env=os.environ | {SUBMITTED_VARIABLE: str(self.submitted)},
            # SLURM's warning goes to every process, but is meant for this one.
            preexec_fn=lambda: signal.signal(signal.SIGUSR2, signal.SIG_IGN),
        )
        # `wait` would hold a lock that `checkpoint`, in a signal handler, needs.
        while child.poll() is None:
            time.sleep(0.2)
        if child.returncode in STOPPED:
            sys.exit(1)  # An exception would be stored as the outcome of a job that may yet go on.
        if child.returncode:
            raise subprocess.CalledProcessError(child.returncode, child.args)

    def checkpoint(self) -> submitit.helpers.DelayedSubmission:
        """submitit calls this when the job is pre-empted, or nears its time limit."""
        if self._child:
            self._child.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(SAVING_SECONDS)
        return submitit.helpers.DelayedSubmission(replace(self))
