#!/bin/bash
# Train the ready model again, and put it in the package. Run it in a clone of the project.
# docs/model-card.md says where the five sources are, and how long it takes.
set -euo pipefail
if [ $# -ne 6 ]; then
    echo "Usage: recipes/ready.sh CONGRESS LONDON GB82 WALLPAPERS SFHQ WORK" >&2
    exit 2
fi
work=$6

if [ ! -f "$work/start-x4.onnx" ]; then
    python -m recipes.ready_pictures "$@"
    python -m recipes.drawn_pictures "$work/train"
    # The first ready model's enlargers. That release's recipes/ready.sh makes them from nothing.
    for scale in 2 4; do
        git show "f364695:daskfacesr/methods/network/portrait-x$scale.onnx" >"$work/start-x$scale.onnx"
    done
fi
python -m recipes.train "$work"
