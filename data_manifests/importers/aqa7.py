"""AQA-7 (Parmar and Morris, 2019): seven sports, each with its own scale of scores."""

from pathlib import Path

from data_manifests.importers.base import Listing, Selection, find_file, frame_folders, require_file
from data_manifests.media.finding import VIDEO_SUFFIXES

SPORTS = {
    1: "diving",
    2: "gym_vault",
    3: "ski_big_air",
    4: "snowboard_big_air",
    5: "sync_diving_3m",
    6: "sync_diving_10m",
    7: "trampoline",
}


def recognises(root: Path) -> bool:
    return find_file(root, "split_4_train_list.mat") is not None


def read(root: Path, selection: Selection) -> Listing:
    from scipy.io import loadmat

    listing = Listing(notes=["Each sport has its own scale of scores. Keep like with like by --category."])
    folders = frame_folders(root)
    files = _video_files(root)
    for split in ("train", "test"):
        lists = loadmat(require_file(root, f"split_{selection.split or 4}_{split}_list.mat"))
        for number, sample, score in lists[f"consolidated_{split}_list"].tolist():
            sport = SPORTS.get(int(number), f"sport{int(number)}")
            name = f"{int(sample):03d}"
            video = folders.get((f"{sport}-out", name)) or files.get((sport, name)) or folders.get((sport, name))
            cells = {"id": f"{sport}_{name}", "score": score, "split": split, "category": sport}
            listing.rows.append({"video": video, **cells})
    return listing


def _video_files(root: Path) -> dict[tuple[str, str], Path]:
    """By sport and name. The release has `Actions/diving/001.avi`."""
    paths = [*root.glob("*/*/*.*"), *root.glob("*/*.*")]
    return {(path.parent.name.lower(), path.stem): path for path in paths if path.suffix.lower() in VIDEO_SUFFIXES}
