"""Real faces through the ordinary code, with nothing to prepare."""

from pathlib import Path
from typing import Any

import pandas as pd

from daskfacesr.api.hallucinate import hallucinate
from daskfacesr.api.ingest import ingest
from daskfacesr.api.report import write_reports
from daskfacesr.api.restore import restore
from daskfacesr.console import log
from daskfacesr.errors import Refused
from daskfacesr.imaging.degrade import Degradation
from daskfacesr.io.encode import encode
from daskfacesr.io.location import Location
from daskfacesr.io.samples import EYES, ORL_CREDIT, PORTRAITS_CREDIT, orl_files, read_portraits
from daskfacesr.pipeline.summary import Summary
from daskfacesr.reporting.results import Result

FOLDER = Path("demo-output")
_CREDIT_FILE = "CREDIT.txt"
_ALIGNED_SIZE = "80x96"


def run_demo(*, degradation: str | None = None, **options: Any) -> Summary:
    """Run the demo. `options` are for the run with a bank, and its scale is used throughout."""
    _write_faces()
    degradation, name = degradation or "bicubic", options.get("method") or "result"
    ready, fitted = FOLDER / "ready.zarr", FOLDER / f"{name}.zarr"

    log.info("A method with a bank, on the %s.", ORL_CREDIT)
    bank, test = (FOLDER / f"{part}-aligned.zarr" for part in ("bank", "test"))
    ingest(FOLDER / "bank", bank, size=_ALIGNED_SIZE, landmarks=FOLDER / "bank-eyes.csv")
    ingest(FOLDER / "test", test, size=_ALIGNED_SIZE, landmarks=FOLDER / "test-eyes.csv")
    scored: dict[str, Any] = {"simulate": True, "degradation": degradation}
    summary = hallucinate(test, fitted, bank=bank, **scored, **options)
    log.info("\nThe ready model, on %s.", PORTRAITS_CREDIT)
    hallucinate(FOLDER / "portraits", ready, **scored, scale=options.get("scale"), overwrite=True)

    log.info("\nThe command for pictures, on small JPEGs of those two: daskfacesr restore.")
    restore(FOLDER / "snapshots", FOLDER / "restored")

    sheet = Location.parse(FOLDER / ("sheet.png" if name == "result" else f"sheet-{name}.png"))
    write_reports([Result(ready), Result(fitted)], sheet)
    log.info("\nLook at %s and %s.", sheet, (FOLDER / "restored/index.html").absolute())
    return summary


def _write_faces() -> None:
    files, portraits = orl_files(), read_portraits()
    if FOLDER.exists() and any(FOLDER.iterdir()) and not (FOLDER / _CREDIT_FILE).exists():
        raise Refused(f"{FOLDER.absolute()} is not the demo's. Run the demo in another folder.")
    credits = f"bank, test: {ORL_CREDIT}.\nportraits, snapshots: {PORTRAITS_CREDIT}.\n"
    contents, eyes = {_CREDIT_FILE: credits.encode()}, pd.read_csv(EYES, index_col="name")
    for name, head in portraits.items():
        contents[f"portraits/{name}.png"] = encode(head, "png")
        contents[f"snapshots/{name}.jpg"] = encode(Degradation("box", 3)(head[None])[0], "jpeg")
    for part, paths in files.items():
        named = {f"{path.parent.name}/{path.name}": path for path in paths}
        contents |= {f"{part}/{name}": path.read_bytes() for name, path in named.items()}
        contents[f"{part}-eyes.csv"] = eyes.loc[list(named)].to_csv().encode()
    for name, content in contents.items():
        if not (FOLDER / name).exists() or (FOLDER / name).read_bytes() != content:
            Location.parse(FOLDER / name).write(content)
