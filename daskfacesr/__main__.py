"""python -m daskfacesr, which is the same as the command `daskfacesr`."""

import runpy

if __name__ == "__main__":
    runpy.run_module("jobs._main", run_name="__main__")
