"""FineDiving (Xu et al., 2022): dives with scores and a step for each frame."""

from pathlib import Path

from data_manifests.importers.base import Listing, Selection, find_file, frame_folders, pickled_splits, require_file
from data_manifests.pickles import read_pickle
from data_manifests.segments import from_frame_labels

ANNOTATIONS = ("fine-grained_annotation_aqa.pkl", "FineDiving_fine-grained_annotation.pkl")
FIELDS = ("action_type", "dive_score", "difficulty", "steps_transit_frames", "frames_labels")
FPS = 25


def recognises(root: Path) -> bool:
    return find_file(root, *ANNOTATIONS) is not None


def read(root: Path, selection: Selection) -> Listing:
    annotations = read_pickle(require_file(root, *ANNOTATIONS))
    folders = frame_folders(root)
    table = find_file(root, "Sub_action_Types_Table.pkl")
    names = {int(step): str(name) for step, name in read_pickle(table).items()} if table else {}
    listing = Listing()
    for (event, number), split in pickled_splits(
        require_file(root, "train_split.pkl").parent, "split", annotations
    ).items():
        entry = annotations[event, number]
        dive, score, difficulty, _, steps = [entry[name] for name in FIELDS] if isinstance(entry, dict) else entry
        listing.rows.append(
            {
                "video": folders.get((str(event), str(number))),
                "id": f"{event}_{number}",
                "score": float(score),
                "segments": from_frame_labels((names.get(int(step), f"step{int(step)}") for step in steps), FPS),
                "split": split,
                "group": str(event),
                "category": str(dive),
                "fps": FPS,
                "difficulty": float(difficulty),
            }
        )
    return listing
