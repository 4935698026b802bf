"""Forming a team: from the processes that torchrun has started, or from helpers of our own."""

import atexit
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from torch import distributed

from tomoloop.engine import parcels
from tomoloop.engine.devices import Device
from tomoloop.engine.team import Solo, Team, TeamBroken
from tomoloop.errors import TomoloopError
from tomoloop.ranks import world_size

FAREWELL_SECONDS = 5


@contextmanager
def team_for(device: Device, work: Any) -> Iterator[Solo]:
    """A helper is started for each of the other devices, and calls `work` with its team."""
    if world_size() > 1:
        # Once: a second group on torchrun's store could find the first one's addresses.
        if not distributed.is_initialized():
            join(device.handle)
            atexit.register(_leave)
        with _aborting(device.handle):
            yield Team()
    elif device.others:
        with _with_helpers(device, work) as team:
            yield team
    else:
        yield Solo()


def join(handle: torch.device, **where: Any) -> None:
    if handle.type == "cuda":
        torch.cuda.set_device(handle)
        # A broken team must raise an error, and not take the viewer down with it.
        os.environ.setdefault("TORCH_NCCL_ASYNC_ERROR_HANDLING", "2")
    hook = sys.excepthook
    distributed.init_process_group("nccl" if _has_nccl(handle) else "gloo", **where)
    sys.excepthook = hook  # torch wraps it, and would take the viewer's errors.


def _has_nccl(handle: torch.device) -> bool:
    return handle.type == "cuda" and distributed.is_nccl_available()


def _leave() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()


@contextmanager
def _aborting(handle: torch.device) -> Iterator[None]:
    """NCCL's orderly end waits for the others, who may be waiting for this process."""
    try:
        yield
    except BaseException:
        if _has_nccl(handle):
            distributed.distributed_c10d._abort_process_group()
        raise


@contextmanager
def _with_helpers(device: Device, work: Any) -> Iterator[Team]:
    size, threads = 1 + len(device.others), torch.get_num_threads()
    share = max(1, threads // size)
    environment = {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": str(share)}
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        meeting, log = (folder / "meeting").as_uri(), folder / "errors"
        errors, helpers = stack.enter_context(log.open("ab")), []
        for rank, handle in enumerate(device.others, 1):
            place = map(str, (handle, meeting, rank, size))
            helper = subprocess.Popen(
                [sys.executable, "-P", "-m", "tomoloop.engine.helper", *place],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                env=os.environ | environment,
            )
            stack.callback(_dismiss, helper)
            helpers.append(helper)
        stack.callback(torch.set_num_threads, threads)
        torch.set_num_threads(share)
        try:
            _brief(helpers, work)
            join(device.handle, init_method=meeting, rank=0, world_size=size)
            stack.callback(_leave)
            with _aborting(device.handle):
                yield Team()
        except TeamBroken as error:
            if last_words := log.read_text("utf-8", "replace").strip().splitlines()[-1:]:
                raise TomoloopError(f"{error} It said: {last_words[0]}") from error
            raise


def _brief(helpers: list[Any], work: Any) -> None:
    """Each must answer, since a meeting would wait for ever for one that has died."""
    for helper in helpers:
        with suppress(OSError):
            parcels.pack(work, helper.stdin)
            helper.stdin.flush()
    if not all(helper.stdout.readline() for helper in helpers):
        raise TeamBroken("A process for another device did not start. Try one device, with --gpu.")


def _dismiss(helper: Any) -> None:
    """A helper ends when its input does."""
    with suppress(subprocess.TimeoutExpired, OSError), helper.stdout:
        helper.stdin.close()
        helper.wait(FAREWELL_SECONDS)
    helper.kill()
    helper.wait()
