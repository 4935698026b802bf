"""The command that sends another to SLURM."""

import math
import shutil
import time
from typing import Any

from tomoloop.cli.flags import command
from tomoloop.errors import TomoloopError, missing_extra
from tomoloop.settings import DenoiseSettings, LoopSettings, PickSettings, SegmentSettings
from tomoloop.settings.cluster import SubmitSettings
from tomoloop.settings.neurons import CrossValidateSettings

MOST_TIMEOUTS = 10
SHARE_FILES = (SegmentSettings, DenoiseSettings, PickSettings)


@command(SubmitSettings, positional="command")
def submit(settings: SubmitSettings) -> int:
    jobs = send(settings)
    for job in jobs:
        print(f"Submitted job {job.job_id}. Its output goes to {job.paths.stdout}")
    if not settings.wait:
        return 0
    errors = [job.exception() for job in jobs]
    for job in jobs:
        print(job.stdout())
    if failed := [job for job, error in zip(jobs, errors, strict=True) if error]:
        raise TomoloopError(f"Job {failed[0].job_id} failed. See {failed[0].paths.stderr}")
    return 0


def send(settings: SubmitSettings) -> list[Any]:
    try:
        import submitit
    except ImportError:
        raise missing_extra("SLURM", "slurm") from None
    from tomoloop.cli.scheduled import Scheduled
    from tomoloop.io.runs import RunFolder

    words = settings.command[settings.command[0] == "tomoloop" :]
    inner, run = _settings_of(words), None
    if isinstance(inner, LoopSettings):
        run = RunFolder(inner.folder, inner.title)
        run.check(inner)
    if (settings.jobs if run else settings.nodes) > 1:
        raise TomoloopError("Training is shared among --nodes, and prediction among --jobs.")
    if not (settings.local or shutil.which("sbatch")):
        raise TomoloopError("There is no sbatch here. Submit from a login node, or try --local.")
    device = getattr(inner, "gpu", "cpu")
    if device != "cpu" and (
        device != "auto" or any(word.split("=")[0] == "--gpu" for word in words)
    ):
        raise TomoloopError(
            "SLURM chooses the GPUs. Leave out --gpu, and ask for them with --gpus."
        )
    gpus = int(device == "auto") if settings.gpus is None else settings.gpus
    if device == "auto":
        # Named, so that a GPU that torch cannot use is an error.
        words += ["--gpu", ",".join(map(str, range(gpus))) or "cpu"]
    tasks = max(1, gpus) if run else 1
    executor = submitit.AutoExecutor(
        settings.logs, "local" if settings.local else "slurm", slurm_max_num_timeout=MOST_TIMEOUTS
    )
    wishes = {
        "gpus_per_node": gpus,
        "mem_gb": settings.memory,
        **{
            f"slurm_{key}": getattr(settings, key)
            for key in ("partition", "account", "qos", "constraint")
        },
    }
    executor.update_parameters(
        name=f"tomoloop-{words[0]}",
        nodes=settings.nodes,
        tasks_per_node=tasks,
        cpus_per_task=settings.cpus * max(1, gpus) // tasks,
        timeout_min=math.ceil(60 * settings.hours),
        **{key: value for key, value in wishes.items() if value},
    )
    job = Scheduled(words, run.state.absolute() if run else None, time.time())
    try:
        return list(executor.submit_array([job] * settings.jobs))
    except submitit.core.utils.FailedJobError as error:
        raise TomoloopError(f"SLURM refused the job: {' '.join(str(error).split())}") from None


def _settings_of(words: list[str]) -> Any:
    """So that a mistake shows now, and not after hours in the queue."""
    from tomoloop.cli import app

    function, arguments, _ = app.parse_args(words)
    parse = getattr(function, "settings", None)
    settings = parse and parse(*arguments.args, **arguments.kwargs)
    trains = getattr(settings, "trains", False) and not isinstance(settings, CrossValidateSettings)
    if not (trains or isinstance(settings, SHARE_FILES)):
        raise TomoloopError("Only training, segment, denoise and pick can be submitted.")
    return settings
