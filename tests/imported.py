"""Data sets of imported features, without videos."""

from pathlib import Path

import numpy as np

from data_manifests.table import write_table
from tests.support import succeed


def import_rows(features, columns, name="own", manifest="manifest.csv", options=""):
    """`features` has a vector, or rows of them, for each manifest row. `columns` has each column's cells."""
    columns = {"id": [f"v{number}" for number in range(len(features))], **columns}
    write_table(Path(manifest), list(columns), zip(*columns.values(), strict=True))
    np.savez("features.npz", **dict(zip(columns["id"], map(np.atleast_2d, features), strict=True)))
    succeed(f"pipe import {name} features.npz --manifest {manifest} {options}")


def splits(train, val, test):
    return ["train"] * train + ["val"] * val + ["test"] * test
