"""An entry's arrays. This is apart from `entry.py` so that naming the type does not import HDF5."""

import numpy as np

Arrays = dict[str, np.ndarray]  # by name; the first axis of each is the time steps
