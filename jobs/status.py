"""python -m jobs.status"""

import json
from dataclasses import asdict

import click

import daskfacesr
from daskfacesr.console import escape_controls, log
from jobs._command import command
from jobs._options import option


@command(
    "STORE",
    option("--verify", "Decode every chunk; the next run redoes the damaged ones."),
    option("--json", "Print one JSON object.", "as_json"),
)
def main(store: str, verify: bool, as_json: bool) -> int:
    """Show the progress, rate, failures and scores of STORE.

    $ daskfacesr status out.zarr

    Exit code: 0 finished, 1 unfinished or damaged, 2 not a store, 3 finished with failed faces.
    """
    if as_json:
        log.setLevel("ERROR")
    found = daskfacesr.status(store, verify=verify)
    lines = escape_controls("\n".join(found.lines()))
    click.echo(json.dumps(asdict(found), indent=2) if as_json else lines)
    return found.exit_code


if __name__ == "__main__":
    main()
