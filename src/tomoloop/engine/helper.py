"""The process that `engine.launch` starts for each further device of a run."""

import os
import signal
import sys
import threading


def main(device: str, meeting: str, rank: str, size: str) -> None:
    # A terminal or a scheduler signals every process. The leader saves, and ends the others.
    for kind in (signal.SIGINT, signal.SIGTERM):
        signal.signal(kind, signal.SIG_IGN)
    answer = os.dup(1)
    os.dup2(2, 1)  # Nobody reads what libraries print.

    import torch

    from tomoloop.engine import launch, parcels
    from tomoloop.engine.team import Team

    handle = torch.device(device)
    if handle.type == "cuda":
        torch.cuda.set_device(handle)
    work = parcels.unpack(sys.stdin.buffer)
    threading.Thread(target=_end_with_the_leader, daemon=True).start()
    os.write(answer, b"ready\n")
    launch.join(handle, init_method=meeting, rank=int(rank), world_size=int(size))
    try:
        work(Team())
    except Exception as error:
        # Before the team breaks up, which is when the leader looks for it.
        print(f"{type(error).__name__}: {' '.join(str(error).split())}", flush=True)
        os._exit(1)
    torch.distributed.destroy_process_group()


def _end_with_the_leader() -> None:
    os.read(0, 1)
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
