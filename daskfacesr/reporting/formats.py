"""A table for the benchmarks."""

import pandas as pd


def text_table(cells: list[list[str]]) -> str:
    return pd.DataFrame(cells[1:], columns=cells[0]).to_string(index=False)
