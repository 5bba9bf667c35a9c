#!/bin/bash
# Train the ready models again, and put them in the package. Run it in the project's folder.
# docs/model-card.md says where the four sources are, and how long it takes.
set -euo pipefail
if [ $# -ne 5 ]; then
    echo "Usage: recipes/ready.sh CONGRESS LONDON GB82 WALLPAPERS WORK" >&2
    exit 2
fi
work=$5

fit() {
    local scale=$1 model=$work/x$1.zarr
    shift
    python -m jobs.fit "$work/train" "$model" --method portrait --subjects '^([^_]+)_' \
        --scale "$scale" --set batch=64 "$@"
    python - "$model" "daskfacesr/methods/network/portrait-x$scale.onnx" <<'PYTHON'
import sys
import daskfacesr

daskfacesr.load_model(sys.argv[1]).arrays["onnx"].tofile(sys.argv[2])
PYTHON
}

if [ ! -d "$work/x4.zarr" ]; then
    python -m recipes.ready_pictures "$@"
    python -m recipes.drawn_pictures "$work/train"
fi
fit 4 --set start=random --set steps=24000 --set rate=0.01
# This starts from the weights that the fit above put in the package.
fit 2 --set start=x4 --set steps=3000 --set rate=0.004
