from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from data_manifests.media import frame_names
from pipeline.video.base import VideoError, View
from pipeline.video.file import VideoFile
from pipeline.video.folder import FrameFolder
from tests.support import number_of, numbered_frame, write_numbered, write_video

ENCODINGS = [
    ("a.mp4", "libx264", {"g": "25", "bf": "3"}),
    ("open-gop.mp4", "libx264", {"x264-params": "open-gop=1:keyint=25:scenecut=0"}),
    ("refresh.mp4", "libx264", {"x264-params": "intra-refresh=1:keyint=25"}),
    ("a.mkv", "libx265", {"x265-params": "keyint=25:log-level=none"}),
    ("a.ts", "libx264", {"g": "25"}),
    ("a.mpg", "mpeg2video", {"g": "12", "bf": "2", "b": "2M"}),
    ("h264.mpg", "libx264", {"g": "25"}),
    ("a.avi", "mpeg4", {"g": "25", "bf": "2", "b": "2M"}),
    ("h264.avi", "libx264", {"g": "25"}),
    ("a.webm", "libvpx", {"g": "25"}),
    ("a.flv", "libx264", {"g": "25"}),
]


def opened(path):
    return VideoFile(Path(path).absolute(), digest=str(Path(path).stat().st_size))


def numbers_shown(video, wanted):
    return [number_of(picture(video.size)) for picture in video.pictures(wanted)]


@pytest.mark.parametrize(("name", "codec", "options"), ENCODINGS)
def test_every_frame_is_the_one_asked_for_with_or_without_skipping(name, codec, options):
    video = opened(write_numbered(name, 300, codec=codec, options=options))
    np.testing.assert_allclose(video.edges, np.arange(301) / 25, atol=1e-3)
    for wanted in (list(range(300)), [3, 99, 100, 101, 174, 249, 299], [275]):
        assert numbers_shown(video, wanted) == wanted


def test_a_late_frame_is_reached_without_decoding_what_comes_before(monkeypatch):
    video, decoded = opened(write_numbered("a.mp4", 500, options={"g": "25"})), []
    decode = VideoFile._decode
    monkeypatch.setattr(VideoFile, "_decode", lambda *given: (decoded.append(1) or pair for pair in decode(*given)))
    assert numbers_shown(video, [480]) == [480]
    assert 0 < len(decoded) <= 25


def test_times_follow_a_variable_rate_from_the_first_displayed_frame():
    video = opened(write_numbered("a.mkv", 5, milliseconds=[7000, 7040, 7080, 8000, 8040]))
    np.testing.assert_allclose(video.edges[:5], [0, 0.04, 0.08, 1.0, 1.04])


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_frames_come_out_upright(degrees, mirrored):
    stored = numbered_frame(0b0000011111)
    write_video("a.mp4", [stored] * 2, prepare=lambda stream: stream.set_display_rotation(degrees, hflip=mirrored))
    video, expected = opened("a.mp4"), np.rot90(stored, degrees // 90)  # both count counter-clockwise
    shown = next(video.pictures([0]))(video.size).astype(int)
    assert np.abs(shown - (expected[:, ::-1] if mirrored else expected)).mean() < 5


@pytest.mark.parametrize("matrix", [1, 5])  # BT.709, BT.601
@pytest.mark.parametrize("value_range", [1, 2])  # limited, full
def test_colours_follow_the_tagged_matrix_and_range(matrix, value_range):
    colour = np.array([200, 40, 90], np.uint8)
    with av.open("a.mp4", "w") as container:
        stream = container.add_stream("libx264", rate=25)
        stream.width = stream.height = 64
        stream.codec_context.colorspace, stream.codec_context.color_range = matrix, value_range
        frame = av.VideoFrame.from_ndarray(np.tile(colour, (64, 64, 1)), format="rgb24")
        container.mux(
            stream.encode(frame.reformat(format="yuv420p", dst_colorspace=matrix, dst_color_range=value_range))
        )
        container.mux(stream.encode())
    assert np.abs(next(opened("a.mp4").pictures([0]))((32, 32)).astype(int) - colour).max() <= 4


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_a_file_that_was_cut_short_is_refused(name):
    noise = np.random.default_rng(0).integers(255, size=(100, 48, 64, 3), dtype=np.uint8)
    path = write_video(name, noise, muxing={"movflags": "faststart"} if name == "a.mp4" else None)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(VideoError, match="cut short"):
        opened(name)


def test_every_ordinary_format_decodes_to_its_last_frame(shared):
    paths = sorted((shared / "data" / "video_formats").iterdir())
    assert len(paths) == 17
    for path in paths:
        if "audio_only" in path.name:
            with pytest.raises(VideoError, match="no video stream"):
                opened(path)
            continue
        video = opened(path)
        frames = [picture((32, 32)) for picture in video.pictures(range(len(video.edges) - 1))]
        assert (np.diff(video.edges) > 0).all(), path
        assert np.array_equal(next(video.pictures([len(frames) - 1]))((32, 32)), frames[-1]), path


def test_frame_folders_sort_by_number_skip_strays_and_honour_exif():
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise for display
    for number in range(12):
        Image.fromarray(np.rot90(numbered_frame(number))).save(f"frame{number}.jpg", exif=exif)
    for stray in ("Thumbs.db", "._frame1.jpg", "cover.jpg", "frame3 (copy).jpg"):
        Path(stray).touch()
    video = FrameFolder([Path(name) for name in frame_names(".")], fps=10)
    assert (video.size, video.edges[-1]) == ((48, 160), 1.2)
    assert numbers_shown(video, range(12)) == list(range(12))


@pytest.mark.parametrize("other", ["flow_x_{}.jpg", "img_{}.png"])
def test_a_folder_with_two_series_of_images_is_not_guessed_at(other):
    for number in range(5):
        Path(f"img_{number}.jpg").touch()
        Path(other.format(number)).touch()
    with pytest.raises(ValueError, match="mixes series"):
        frame_names(".")


def test_a_centre_view_cuts_both_sides():
    columns = np.tile(np.arange(10, dtype=np.uint8)[None, :, None], (4, 1, 3))
    assert View((4, 10), crop=(4, 4)).render(lambda size: columns)[0, :, 0].tolist() == [3, 4, 5, 6]
