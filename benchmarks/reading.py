"""Seconds to read a table of 0s and 1s, in the shapes of a1a and w8a, beside pandas alone."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from timing import best_times

import coupling_lab as cl

SHAPES = {"a1a": (1605, 120), "w8a": (49_749, 301)}
FORMATS = {
    "csv.zip": (partial(pd.DataFrame.to_csv, index=False), pd.read_csv),
    "jsonl": (
        partial(pd.DataFrame.to_json, orient="records", lines=True),
        partial(pd.read_json, lines=True),
    ),
    "parquet": (pd.DataFrame.to_parquet, pd.read_parquet),
    "xlsx": (
        partial(pd.DataFrame.to_excel, index=False),
        partial(pd.read_excel, engine="openpyxl"),
    ),
}


def run() -> pd.DataFrame:
    rows = []
    for name, shape in SHAPES.items():
        cells = np.random.default_rng(0).random(shape) < 12 / shape[1]
        frame = pd.DataFrame(cells.astype(int)).add_prefix("f")
        for suffix, (write, read) in FORMATS.items():
            if (name, suffix) == ("w8a", "xlsx"):
                continue  # past the limit on a file's size
            with tempfile.TemporaryDirectory() as folder:
                write(frame, path := Path(folder) / f"table.{suffix}")
                rivals = {"read_table": partial(cl.read_table, path), "pandas": partial(read, path)}
                times = best_times(rivals, rounds=2)
            ratio = times["read_table"] / times["pandas"]
            rows.append({"shape": name, "format": suffix, **times, "ratio": ratio})
    return pd.DataFrame(rows)


if __name__ == "__main__":
    print(run().to_string(index=False, float_format="{:.3g}".format))
