"""Who is early and who is late, from the cross-correlation of the motion in people's boxes."""

import warnings

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import uniform_filter1d

from pipeline.people.following import GRID

RATE = 24  # samples a second
WINDOW_SECONDS, HOP_SECONDS = 4.0, 1.0
LONGEST_DELAY = 0.8  # seconds between two people
LEAST_SHARED_SECONDS = 0.9
TRAVEL_SAMPLES = 2 * RATE + 1
NOISE = 0.003  # body heights a second; smaller motion correlates with nothing
ALIKE = 0.5  # the correlation from which two people do the same
PREFER_NEAR = 0.1  # a repeated move fits at several delays, so the longest loses this share of its correlation
PREFER_UNMIRRORED = 0.05
SHARE_OF_PARTNERS = 1 / 3  # of the others who move, so many must move alike
LAGS = np.arange(-round(LONGEST_DELAY * RATE), round(LONGEST_DELAY * RATE) + 1)


def delays_over_time(seconds: np.ndarray, motion: np.ndarray, measured: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From (steps,), (steps, people, width) and (steps, people), to each step's delays and likenesses.

    Both are (steps, people). A delay is NaN for someone who moves unlike the others, or not at all.
    """
    delays = np.full(measured.shape, np.nan)
    likenesses = np.zeros(measured.shape)
    if len(seconds) < 2:
        return delays, likenesses
    latest = max(seconds[0], seconds[-1] - WINDOW_SECONDS)
    starts = (np.round(seconds / HOP_SECONDS) * HOP_SECONDS - WINDOW_SECONDS / 2).clip(seconds[0], latest)
    for start in np.unique(starts):
        moments = np.arange(start, min(start + WINDOW_SECONDS, seconds[-1]), 1 / RATE)
        signals, known = _sampled(seconds, motion, measured, moments)
        people = np.flatnonzero(known.sum(axis=1) >= LEAST_SHARED_SECONDS * RATE)
        if len(people) > 1:
            cells = np.ix_(starts == start, people)
            delays[cells], likenesses[cells] = _in_window(signals[people], known[people])
    return delays, likenesses


def correlations(signals: np.ndarray, known: np.ndarray, lags: np.ndarray) -> np.ndarray:
    """(2, people, people, lags): of a person with each other one that many samples earlier; then with their mirror.

    `signals` are (people, samples, width), and `known` (people, samples).
    """
    known = known.astype(np.float32)
    signals = _softened(signals - running_mean(signals, known, TRAVEL_SAMPLES, axis=1))  # without steady travel
    means = (signals * known[..., None]).sum(axis=1) / known.sum(axis=1, keepdims=True).clip(min=1)
    signals = (signals - means[:, None]) * known[..., None]
    energy = np.square(signals).sum(axis=-1) + known * signals.shape[-1] * _softened(np.array(NOISE, np.float32)) ** 2

    def products(own: np.ndarray, others: np.ndarray) -> np.ndarray:
        padded = np.pad(others, [(0, 0), (lags[-1], lags[-1]), (0, 0)])
        earlier = sliding_window_view(padded, own.shape[1], axis=1)[:, ::-1]  # (people, lags, width, samples)
        return np.tensordot(own, earlier, axes=([1, 2], [3, 2]))

    own_energy = products(energy[..., None], known[..., None])
    scale = np.sqrt(own_energy * own_energy.transpose(1, 0, 2)[..., ::-1]).clip(min=1e-9)
    is_enough = products(known[..., None], known[..., None]) >= min(LEAST_SHARED_SECONDS * RATE, known.shape[1] / 2)
    return np.stack([products(signals, others) for others in (signals, _mirrored(signals))]) / scale * is_enough


def running_mean(values: np.ndarray, known: np.ndarray, length: int, axis: int) -> np.ndarray:
    """Of those that are known. `values` has one more axis than `known`."""
    weights = known[..., None].astype(values.dtype)
    sums = uniform_filter1d(values * weights, length, axis=axis, mode="constant")
    return sums / uniform_filter1d(weights, length, axis=axis, mode="constant").clip(min=1e-3)


def _softened(speeds: np.ndarray) -> np.ndarray:
    """So that one wild vector does not decide."""
    return np.tanh(speeds / 0.5)


def _mirrored(signals: np.ndarray) -> np.ndarray:
    cells = signals.reshape(*signals.shape[:2], *GRID, 2)
    return (cells[..., ::-1, :] * np.array([-1, 1], np.float32)).reshape(signals.shape)


def _sampled(
    seconds: np.ndarray, motion: np.ndarray, measured: np.ndarray, moments: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """At even moments, people first."""
    places = np.interp(moments, seconds, np.arange(len(seconds)))
    before = places.astype(int).clip(max=len(seconds) - 2)
    share = (places - before).astype(np.float32)[:, None, None]
    signals = (1 - share) * motion[before] + share * motion[before + 1]
    return signals.swapaxes(0, 1), (measured[before] & measured[before + 1]).T


def _in_window(signals: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    people = len(signals)
    plain, mirrored = correlations(signals, known, LAGS)
    preference = 1 - PREFER_NEAR * np.abs(LAGS) / LAGS[-1]
    is_mirror = (mirrored * preference).max(axis=-1) > (plain * preference).max(axis=-1) + PREFER_UNMIRRORED
    curves = plain + is_mirror[..., None] * (mirrored - plain)
    best = (curves * preference).argmax(axis=-1)
    inner = best.clip(1, len(LAGS) - 2)
    own, other = np.indices((people, people))
    before, peak, after = (curves[own, other, inner + shift] for shift in (-1, 0, 1))
    between = (before - after) / (2 * np.minimum(before - 2 * peak + after, -1e-6))  # the top of a parabola
    behind = (LAGS[inner] + between.clip(-1, 1)) / RATE

    others = ~np.eye(people, dtype=bool)
    are_alike = (peak >= ALIKE) & (best == inner) & others
    movers = (peak.diagonal() >= ALIKE).sum()
    has_delay = are_alike.sum(axis=1) >= max(1, SHARE_OF_PARTNERS * (movers - 1))
    likenesses = (peak * others).sum(axis=1).clip(min=0) / (people - 1)
    usable = (are_alike | ~others) & has_delay & has_delay[:, None]
    return _from_pairs(np.where(usable, behind, np.nan)), likenesses


def _from_pairs(behind: np.ndarray) -> np.ndarray:
    """Each person's delay after the group's median; or for two, after the other. Medians outvote a wrong pair."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of those without a partner
        behind[np.isfinite(behind).sum(axis=1) < 2] = np.nan
        delays = np.nanmedian(behind, axis=1)
        for _ in range(3):
            delays = np.nanmedian(behind + delays, axis=1)
        delays -= np.nanmedian(delays)
    return 2 * delays if np.isfinite(delays).sum() == 2 else delays
