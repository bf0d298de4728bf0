"""AQA-7 (Parmar and Morris, 2019): six sports, each with its own scale of scores."""

from pathlib import Path

from data_manifests.importers.base import Listing, Request, find_file, frame_folders, require_file

SPORTS = {
    1: "diving",
    2: "gym_vault",
    3: "ski_big_air",
    4: "snowboard_big_air",
    5: "sync_diving_3m",
    6: "sync_diving_10m",
}


def recognises(root: Path) -> bool:
    return find_file(root, "split_4_train_list.mat") is not None


def read(root: Path, request: Request) -> Listing:
    from scipy.io import loadmat

    listing = Listing(notes=["Each sport has its own scale of scores. Keep like with like by --category."])
    folders = frame_folders(root)
    for split in ("train", "test"):
        lines = loadmat(require_file(root, f"split_{request.split or 4}_{split}_list.mat"))[
            f"consolidated_{split}_list"
        ]
        for number, sample, score in lines.tolist():
            sport, name = SPORTS[int(number)], f"{int(sample):03d}"
            cells = {"id": f"{sport}_{name}", "score": score, "split": split, "category": sport}
            listing.rows.append({"video": folders.get((f"{sport}-out", name)), **cells})
    return listing
