"""The Collective Activity data set (Choi et al., 2009), with the split of the DIN benchmark (Yuan et al., 2021)."""

from collections import Counter, defaultdict
from pathlib import Path

from data_manifests.importers.base import Listing, Selection, annotation_files, annotation_lines, bad_line, first_fields
from data_manifests.importers.frames import numbered_frames, part_of_folder, places_of

SEQUENCES = "seq[0-9][0-9]"
TEST_SEQUENCES = {5, 6, 7, 8, 9, 10, 11, 15, 16, 25, 28, 29}
CLASSES = {1: None, 2: "Crossing", 3: "Waiting", 4: "Queueing", 5: "Walking", 6: "Talking"}
MERGED = {"Crossing": "Moving", "Walking": "Moving"}
CLIP_FRAMES = 10
FPS = 25


def recognises(root: Path) -> bool:
    return _parse(first_fields(root, SEQUENCES)) is not None


def read(root: Path, selection: Selection) -> Listing:
    tested = " ".join(map(str, sorted(TEST_SEQUENCES)))
    listing = Listing(notes=[f"The split is the DIN benchmark's, which tests on sequences {tested}."])
    for path in annotation_files(root, SEQUENCES):
        folder = path.parent
        votes = defaultdict[int, Counter[str]](Counter)
        for number, fields in annotation_lines(path):
            if not (parsed := _parse(fields)):
                raise bad_line(path, number, "frame, x, y, width, height and a class from 1 to 6")
            if parsed[0] % CLIP_FRAMES == 1:
                votes[parsed[0]].update(filter(None, [CLASSES[parsed[1]]]))
        frames = numbered_frames(folder)
        split = "test" if int(folder.name[3:]) in TEST_SEQUENCES else "train"
        for first, voted in sorted(votes.items()):
            id = f"{folder.name}/{first}"
            places = places_of(frames, range(first, first + CLIP_FRAMES))
            if not voted:
                listing.leave_out("in which nobody has a class", id)
            elif len(places) == CLIP_FRAMES:
                label = voted.most_common(1)[0][0]  # a tie goes to the first that appears
                cells = {"label": label, "merged": MERGED.get(label, label), "split": split, "group": folder.name}
                listing.rows.append({"video": folder, "id": id, **cells, **part_of_folder(places, FPS)})
            else:
                listing.leave_out("with fewer than ten frames" if places else "without frames", id)
    return listing


def _parse(fields: list[str]) -> tuple[int, int] | None:
    """A person's frame and class."""
    if len(fields) >= 6 and fields[0].isdecimal() and fields[5].isdecimal() and int(fields[5]) in CLASSES:
        return int(fields[0]), int(fields[5])
    return None
