"""Field-coded video, clocks that jump, dropped frames, and folders with deep or missing frames."""

from pathlib import Path

import numpy as np
import psutil
import pytest
from PIL import Image

from data_manifests.media.frame_folders import frame_names, frame_steps
from data_manifests.media.h264 import FieldPairing
from pipeline.extraction import extract
from pipeline.video.base import VideoError
from pipeline.video.folder import FrameFolder
from pipeline.video.reader import PacketReader
from tests.recordings import grid_number, remuxed, write_deep_pgm, write_dropping, write_joined
from tests.support import (
    Numbers,
    finish,
    numbered_frame,
    numbers_shown,
    opened,
    refuse,
    start,
    succeed,
    view_of,
    write_manifest,
    write_numbered,
)


@pytest.fixture
def awkward(shared):
    return shared / "data" / "awkward_video"


def grid_numbers(video, wanted):
    return [grid_number(picture(video.size)) for picture in video.pictures(wanted)]


def assert_counts_up(video, frames, read=numbers_shown):
    """At 25 a second, whether it is read whole, in jumps or backwards."""
    np.testing.assert_allclose(video.edges, np.arange(frames + 1) / 25, atol=1e-3)
    for wanted in (range(frames), range(3, frames, 47), [frames - 1], [frames // 2], [frames // 2 - 1], [10]):
        assert read(video, wanted) == list(wanted)


@pytest.mark.parametrize("suffix", [None, ".ts", ".mp4", ".mkv", ".h264"])
def test_two_fields_are_one_frame_in_any_container(awkward, suffix):
    path = awkward / "field_coded.MTS"
    if suffix:  # now each field has times of its own
        path = remuxed(path, f"copy{suffix}", lambda packet, place: (1800 * place, 1800 * place))
    assert_counts_up(opened(path), 200, grid_numbers)


def test_a_part_of_a_field_coded_file_has_its_own_frames_and_all_of_them_move(awkward):
    write_manifest("manifest.csv", "video,id,start,end", f"{awkward}/field_coded.MTS,part,4,6")
    succeed("pipe extract-flow --model dis --frames all --size 64x64")
    entry = (view := view_of()).read(view.find("flow"), "part")
    np.testing.assert_allclose(entry["times"][:, 0], np.arange(100, 150) / 25)
    assert entry["magnitude"].any(axis=(1, 2)).all()


def test_field_coding_may_begin_after_a_recording_of_whole_frames(awkward):
    Path("joined.ts").write_bytes(
        write_numbered("whole.ts", 50).read_bytes()
        + remuxed(awkward / "field_coded.MTS", "fields.ts", lambda _, place: (1800 * place,) * 2).read_bytes()
    )
    video = opened("joined.ts")
    assert video.edges[-1] == pytest.approx(10)
    assert grid_numbers(video, [50, 51, 170, 249]) == [0, 1, 120, 199]


def unit(kind, *codes):
    """An H.264 unit. A number is written as an exponential Golomb code, and a text is bits."""
    golomb = lambda number: f"{number + 1:b}".zfill(2 * (number + 1).bit_length() - 1)  # noqa: E731
    bits = "".join(code if isinstance(code, str) else golomb(code) for code in codes) + "1"
    bits += "0" * (-len(bits) % 8)
    return b"\x00\x00\x01" + bytes([kind]) + int(bits, 2).to_bytes(len(bits) // 8)


def test_fields_pair_by_number_and_parity_under_a_header_with_scaling_lists():
    lists = ["1", *[1] * 16, "1", 1, 18, *"0000", "1", *[1] * 64, "0"]  # whole; ended early by 8 + 1 - 9; absent
    order = [1, "0", 3, 4, 2, 5, 6]  # type 1, with a cycle of two
    pairing = FieldPairing(
        unit(7, f"{100:08b}{40:016b}", 0, 1, 0, 0, "0", "1", *lists, 2, *order, 4, "0", 119, 33, "0")
    )
    pictures = [(0, "11"), (0, "10"), (1, "0"), (2, "10"), (2, "11"), (2, "10"), (2, "11"), (3, "10"), (4, "11")]
    packets = [memoryview(unit(1, 0, 5, 0, f"{number:06b}", field)) for number, field in pictures]
    seconds = [place for place, packet in enumerate(packets) if pairing.is_second_field(packet, False)]
    assert seconds == [1, 4, 6]


def test_a_real_clock_that_jumps_an_hour_gives_its_sixteen_seconds(awkward):
    video = opened(awkward / "clock_jumps.ts")
    assert_counts_up(video, 400, grid_numbers)


@pytest.mark.parametrize(
    ("name", "codec", "starts", "b_frames"),
    [
        ("a.ts", "libx264", (0, 3600, 7), (3, 3, 3)),
        ("a.ts", "libx264", (5000, 0, 90_000), (0, 3, 0)),
        ("a.m2ts", "libx264", (10, 10, 30), (3, 0, 3)),
        ("a.mpg", "mpeg2video", (0, 900, 1800), (2, 2, 2)),
        ("a.mpg", "mpeg2video", (900, 0, 2), (2, 2, 2)),
    ],
)
def test_joined_recordings_follow_each_other_whatever_their_clocks(name, codec, starts, b_frames):
    assert_counts_up(opened(write_joined(name, starts, codec, b_frames)), 300)


def test_a_clock_may_jump_between_key_frames():
    def jump(packet, place):
        ticks = 90_000 * 500 if place >= 61 else 0
        return packet.pts + ticks, packet.dts + ticks

    assert_counts_up(opened(remuxed(write_numbered("a.ts", 150, options={"g": "25"}), "b.ts", jump)), 150)


def test_a_short_pause_is_kept_as_ffmpeg_does_and_so_is_a_long_one_where_clocks_cannot_jump():
    for name, pause in (("a.ts", 9), ("a.mkv", 60)):
        video = opened(write_dropping(name, [*range(20), *range(20 + 25 * pause, 40 + 25 * pause)], b_frames=0))
        assert video.edges[[19, 20]] == pytest.approx([0.76, 0.8 + pause])


def test_skipping_forwards_through_joined_recordings_reads_them_once(monkeypatch):
    video, reopen, times = opened(write_joined("a.ts", (0, 3600, 7))), PacketReader._reopen, []
    monkeypatch.setattr(PacketReader, "_reopen", lambda reader: times.append(1) or reopen(reader))
    assert numbers_shown(video, [60, 140, 220, 295]) == [60, 140, 220, 295]
    assert len(times) == 1


def test_the_frame_before_a_gap_stays_in_a_real_avi(awkward):
    video = opened(awkward / "dropped_frames_bframes.avi")
    shown = int(np.searchsorted(video.edges, 4.5)) - 1
    assert grid_numbers(video, [shown, shown + 1]) == [99, 130]
    assert video.edges[shown : shown + 2] == pytest.approx([3.96, 5.2])


@pytest.mark.parametrize(("codec", "b_frames"), [("libx264", 0), ("libx264", 1), ("libx264", 3), ("mpeg4", 2)])
def test_each_frame_of_an_avi_that_dropped_some_is_shown_at_its_own_time(codec, b_frames):
    kept = [*range(40), *range(41, 100), *range(130, 250)]
    video = opened(write_dropping("a.avi", kept, codec, b_frames))
    np.testing.assert_allclose(video.edges, np.array([*kept, 250]) / 25)
    assert numbers_shown(video, [98, 99, 200]) == [99, 130, 231]


@pytest.mark.parametrize("kind", ["1023", "4095", "65535", "png", "float tiff"])
def test_deep_grey_frames_keep_their_shades(kind):
    grey = np.tile(np.arange(256, dtype=np.uint8), (16, 1))
    if kind == "png":
        Image.fromarray(grey.astype(np.uint16) * 257).save("1.png")
    elif kind == "float tiff":
        Image.fromarray(grey.astype(np.float32) / 255).save("1.tif")
    else:
        write_deep_pgm("1.pgm", grey, int(kind))
    video = FrameFolder(Path(), frame_names("."), 25)
    assert np.abs(next(video.pictures([0]))(video.size)[..., 0].astype(int) - grey).max() <= 1


def test_a_frame_that_does_not_say_what_is_white_is_refused():
    Image.fromarray(np.full((8, 8), 70_000, np.int32)).save("1.tif")
    with pytest.raises(VideoError, match="does not say which is white"):
        next(FrameFolder(Path(), ["1.tif"], 25).pictures([0]))((8, 8))


@pytest.mark.parametrize(
    ("numbers", "steps"),
    [
        ([7, 8, 9, 13, 14], [0, 1, 2, 6, 7]),
        ([0, 5, 10, 25, 30, 32], [0, 1, 2, 5, 6, 7]),  # every fifth, and the last
        ([0, 33, 67, 100, 133, 200], [0, 1, 2, 3, 4, 6]),  # milliseconds
        ([0, 2, 5, 7, 10], [0, 1, 2, 3, 4]),  # 12 a second out of 30
        (["12-00-58", "12-00-59", "12-01-00"], [0, 1, 2]),
        (["1_0", "2_40", "3_400"], [0, 1, 2]),  # a count beside a time
        ([3], [0]),
    ],
)
def test_the_frames_numbers_say_which_are_missing(numbers, steps):
    assert frame_steps([f"cam2_{number}.jpg" for number in numbers]) == steps


def write_frames(numbers):
    Path("frames").mkdir()
    for number in numbers:
        Image.fromarray(numbered_frame(number)).save(f"frames/{number}.png")


def test_missing_frames_take_their_time_and_renumbering_is_noticed(caplog):
    write_frames([*range(20), *range(30, 50)])
    write_manifest("manifest.csv", "video", "frames")

    def shown():
        outcome = extract(view := view_of(), {"numbers": Numbers(window=8, hop=5)})
        return view.read(outcome.stages[0].features, "frames")["features"][:, 0].tolist()

    assert shown() == [0, 5, 10, 15, 19, 19, 30, 35, 40, 45]
    assert "frames are missing in 1 folder" in caplog.text
    for number in range(30, 50):
        Path(f"frames/{number}.png").rename(f"frames/{number - 10}.png")
    assert "other frames count as missing" in succeed("pipe status").stdout
    assert shown() == [0, 5, 10, 15, 30, 35, 40, 45]


def test_a_row_that_is_mostly_missing_frames_fails_and_its_whole_stretches_do_not():
    write_frames([*range(25), *range(500, 525)])
    write_manifest("manifest.csv", "video,id,start,end", "frames,all,,", "frames,gap,1,2", "frames,late,20,21")
    result = refuse("pipe extract-flow --model dis --size 64x64", "475 of its 525 frames", "25 of its 25", status=1)
    assert "1 computed" in result.stdout


def test_tags_that_are_not_utf_8_do_no_harm():
    path = write_numbered("a.avi", 3, prepare=lambda stream: stream.container.metadata.update(title="Zurich"))
    assert b"Zurich" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"Zurich", "Zürich".encode("latin-1")))
    assert numbers_shown(opened(path), range(3)) == [0, 1, 2]


def test_after_extraction_no_decoder_holds_a_video_open():
    """On Windows it could not be moved."""
    path = write_numbered("a.mp4").absolute()
    write_manifest("manifest.csv", "video", "a.mp4")
    extract(view_of(), {"numbers": Numbers()})
    decoders = [child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE]
    assert decoders and str(path) not in [file.path for child in decoders for file in child.open_files()]


def test_a_folder_of_frames_needs_no_pyav(monkeypatch):
    write_frames(range(8))
    write_manifest("manifest.csv", "video", "frames")
    Path("blocked").mkdir()
    Path("blocked/av.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(Path("blocked").absolute()))
    status, output = finish(start("pipe extract-flow --model dis --size 64x64", "import sys; sys.modules['av'] = None"))
    assert status == 0, output
