"""This process's place among those that torchrun, or a scheduler, has started together."""

import os


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", 1)) if "RANK" in os.environ else 1


def rank() -> int:
    return int(os.environ["RANK"]) if world_size() > 1 else 0


def local_rank() -> int | None:
    """Its number on this machine, if it is one of several anywhere."""
    return int(os.environ.get("LOCAL_RANK", 0)) if world_size() > 1 else None


def on_this_machine(gpu: str) -> int:
    """How many processes of a run share this machine's memory."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if world_size() > 1 else len(gpu.split(","))
