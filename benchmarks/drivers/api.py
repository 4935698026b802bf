"""One call of the Python API, in a process of its own. Prints the call's seconds."""

import json
import sys
import time
from operator import attrgetter

import tomoloop

if __name__ == "__main__":
    name, options = sys.argv[1], json.loads(sys.argv[2])
    function = attrgetter(name)(tomoloop)
    started = time.perf_counter()
    result = function(**options)
    if name == "read_volume":
        result.data[result.shape[0] // 2].mean()
    print(time.perf_counter() - started)
