"""Two comparisons of drawn faces, as commit f364695 stored them in stores.tar.xz."""

OPTIONS = {
    "banked": {"bank": "bank", "method": ["eigen", "spline"], "outside": {"theirs": "truth"}},
    "left": {"small": "small", "method": "eigen", "leave_one_out": True, "folds": 2},
}
