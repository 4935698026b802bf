"""Child processes for whatever might crash or hang on a broken machine."""

import json
import subprocess
import sys
import tempfile
from contextlib import suppress
from typing import Any, NamedTuple

SECONDS = 90  # The first import of torch from a network disk can take a minute.
MARK = "tomoloop fact "
PROGRAM = f"""
import json, pkgutil, sys
for fact in pkgutil.resolve_name(sys.argv[1])(*sys.argv[2:]):
    print("\\n{MARK}" + json.dumps(fact), flush=True)
"""


class Outcome(NamedTuple):
    lines: list[str]
    failure: str | None


def run(*command: str) -> Outcome:
    # Not a pipe, and no wait without a limit: a process that is stuck in a driver outlives a kill.
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        try:
            child = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.STDOUT
            )
        except OSError as error:
            return Outcome([], str(error))
        try:
            status = child.wait(SECONDS)
        except subprocess.TimeoutExpired:
            status = None
            child.kill()
            with suppress(subprocess.TimeoutExpired):
                child.wait(1)
        output.seek(0)
        lines = [line.strip() for line in output if line.strip()]
    if status is None:
        return Outcome(lines, f"no answer in {SECONDS} s")
    if status in (0, 1):
        return Outcome(lines, _error_in(lines) if status else None)
    return Outcome(lines, f"it ended with status {status}")


def probe(function: str, *arguments: str) -> tuple[dict[str, Any], str | None]:
    """The facts that `module:function` yielded as far as it got, and why it got no further."""
    lines, failure = run(sys.executable, "-P", "-c", PROGRAM, function, *arguments)
    facts = (json.loads(line.removeprefix(MARK)) for line in lines if line.startswith(MARK))
    return dict(facts), failure


def _error_in(lines: list[str]) -> str:
    """The first line of a traceback's last message, or else whatever came last."""
    errors = [line for line in lines if line.partition(": ")[0].endswith("Error")]
    return (errors or lines or ["it ended with status 1"])[-1].rstrip(".")
