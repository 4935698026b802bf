#!/bin/sh
# Installs a wheel and the committed tree's git URL outside the checkout, and checks that each
# runs the main job and shows up in napari. The dependencies come from .venv.
set -eu
root=$(pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
python="$root/.venv/bin/python"
"$python" -m pip wheel --quiet --no-deps --wheel-dir "$work" .
cd "$work"

for source in "$work"/tomoloop-*.whl "git+file://$root"; do
    rm -rf site tomoloop-demo
    "$python" -m pip install --quiet --no-deps --target site "$source"
    PYTHONPATH="$work/site" "$python" - <<'PYTHON'
from pathlib import Path

import npe2

import tomoloop
from tomoloop.cli import main

assert Path(tomoloop.__file__).is_relative_to(Path.cwd().resolve()), tomoloop.__file__
plugins = npe2.PluginManager.instance()
plugins.discover()
manifest = plugins.get_manifest("tomoloop")
assert manifest._source_file.is_relative_to(Path.cwd().resolve()), manifest._source_file
manifest.validate_imports()
assert main(["demo", "--headless", "--minutes", "0.05"]) == 0
PYTHON
    echo "Works when installed from $source"
done
