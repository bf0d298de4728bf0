"""MTL-AQA (Parmar and Morris, 2019): dives cut from fifteen broadcasts."""

import functools
from contextlib import suppress
from pathlib import Path

from data_manifests.errors import InputError
from data_manifests.importers.base import Listing, Selection, find_file, pickled_splits, require_file, videos_by_stem
from data_manifests.importers.frames import numbered_frames, part_of_folder, places_of
from data_manifests.pickles import read_pickle

ANNOTATIONS = (
    "final_annotations_dict_with_dive_number.pkl",
    "augmented_final_annotations_dict.pkl",
    "final_annotations_dict.pkl",
)
FOLDER_FPS = 25


def recognises(root: Path) -> bool:
    return find_file(root, *ANNOTATIONS) is not None


def read(root: Path, selection: Selection) -> Listing:
    annotations = read_pickle(require_file(root, *ANNOTATIONS))
    name = f"split_{selection.split or 0}"
    broadcasts = {int(stem): path for stem, path in videos_by_stem(root).items() if stem.isdecimal()}
    listing = Listing()
    frames_of = functools.cache(numbered_frames)
    rate_of = functools.cache(_frame_rate)
    for (number, dive), split in pickled_splits(
        require_file(root, f"train_{name}.pkl").parent, name, annotations
    ).items():
        entry = annotations[number, dive]
        video = broadcasts.get(int(number))
        part = dict[str, float]()
        frames = range(int(entry["start_frame"]), int(entry["end_frame"]) + 1)
        if video and video.is_file():
            part = {"start": round(frames.start / rate_of(video), 6), "end": round(frames.stop / rate_of(video), 6)}
        elif video and (places := places_of(frames_of(video), frames)):
            part = part_of_folder(places, FOLDER_FPS)
        cells = {"id": f"{number}_{dive}", "score": float(entry["final_score"]), "split": split, "group": str(number)}
        extra = {"difficulty": float(entry["difficulty"]), "dive_number": entry.get("dive_number")}
        listing.rows.append({"video": video if part else None, **cells, **part, **extra})
    return listing


def _frame_rate(video: Path) -> float:
    import av

    from data_manifests.media.packets import main_stream, open_container

    with suppress(av.FFmpegError), open_container(video) as container:
        stream = main_stream(container)
        if stream and stream.average_rate:
            return float(stream.average_rate)
    raise InputError(f"{video} has no readable frame rate, which is needed to find its dives.")
