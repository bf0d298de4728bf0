"""HDR as an ordinary screen shows it, which is what the networks were trained on.

The formulas are ITU-R BT.2100's. Its reference white (BT.2408) becomes near white, and brighter light is rolled off.
"""

import functools

import numpy as np
from PIL import Image, ImageFilter

PQ, HLG = 16, 18  # FFmpeg's numbers for the two transfer functions
BT2020 = 9  # and for the wide primaries
WHITE_NITS, PEAK_NITS, KNEE = 203, 1000, 0.5  # light below the knee, as a share of white, is kept as it is
LATTICE = 52  # steps of 5 in 8 bits
TO_BT709 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]])
LUMINANCE = np.array([0.2627, 0.6780, 0.0593])


def tone_mapped(pixels: np.ndarray, transfer: int, primaries: int) -> np.ndarray:
    return np.asarray(Image.fromarray(pixels).filter(_table(transfer, primaries)))


@functools.cache
def _table(transfer: int, primaries: int) -> ImageFilter.Color3DLUT:
    signal = np.indices((LATTICE,) * 3).reshape(3, -1)[::-1].T / (LATTICE - 1)  # red changes fastest
    light = (_pq_nits(signal) if transfer == PQ else _hlg_nits(signal)) / WHITE_NITS
    light = (light @ TO_BT709.T if primaries == BT2020 else light).clip(min=0)
    brightest = light.max(axis=1, keepdims=True).clip(min=KNEE)
    excess = (brightest - KNEE) / (1 - KNEE)
    most = (PEAK_NITS / WHITE_NITS - KNEE) / (1 - KNEE)
    rolled = KNEE + (1 - KNEE) * excess / (1 + excess * (1 - 1 / most))
    return ImageFilter.Color3DLUT(LATTICE, ((light * rolled / brightest).clip(max=1) ** (1 / 2.4)).astype(np.float32))


def _pq_nits(signal: np.ndarray) -> np.ndarray:
    power = signal ** (1 / 78.84375)
    return 10_000 * ((power - 0.8359375).clip(min=0) / (18.8515625 - 18.6875 * power)) ** (1 / 0.1593017578125)


def _hlg_nits(signal: np.ndarray) -> np.ndarray:
    scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    return PEAK_NITS * scene * (scene @ LUMINANCE)[:, None] ** 0.2
