"""python -m jobs.compare"""

from typing import Any

import daskfacesr
from jobs._command import command
from jobs._options import FINDER, RECIPE, RUN, SCORING, option, parse_pairs


@command(
    f"TRUTH OUT --bank --strength --device --chunk-size {RECIPE} {FINDER} {SCORING} {RUN}",
    option("--method NAME[,KEY=VALUE]...", "A method, with any parameters. Default: residue."),
    option("--model MODEL...", "ready, a model that `fit` saved, or FILE.onnx[,KEY=VALUE]."),
    option("--outside LABEL=FOLDER...", "Another tool's faces, by name.", callback=parse_pairs),
    option("--small FOLDER", "Restore these small faces, paired by name."),
    option("--export-small FOLDER", "Write the small faces there, as PNG."),
)
def main(truth: str, out: str, **options: Any) -> int:
    """Score methods, models and other tools on the large faces in TRUTH, beside bicubic.

    $ daskfacesr compare test/ out --bank bank/ --method residue --method lcr --model ready
    $ daskfacesr compare photos/ out --detect --model ready --model realesrgan.onnx

    The folder OUT gets table.csv, report.html and a result store for each row. Run the command
    again to finish it, or with one more --method to compute only that. To name a row yourself,
    put LABEL= before a method or a model.

    Exit code: 0 done, 1 failed, 2 refused, 3 done but some faces failed or were missing.
    """
    return daskfacesr.compare(truth, out, **options).exit_code


if __name__ == "__main__":
    main()
