import json
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from data_manifests.media.frame_folders import frame_names
from pipeline.video.base import VideoError, View
from pipeline.video.file import VideoFile
from pipeline.video.folder import FrameFolder
from tests.support import (
    numbered_frame,
    numbers_shown,
    opened,
    refuse,
    succeed,
    view_of,
    write_manifest,
    write_numbered,
    write_video,
)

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
    ("open-gop.avi", "libx264", {"x264-params": "open-gop=1:keyint=25:scenecut=0:b-adapt=0"}),
    ("mjpeg.avi", "mjpeg", {}),
    ("a.h264", "libx264", {"g": "25"}),
    ("a.wmv", "wmv2", {"g": "25", "b": "2M"}),
    ("a.webm", "libvpx", {"g": "25"}),
    ("a.flv", "libx264", {"g": "25"}),
]


@pytest.mark.parametrize(("name", "codec", "options"), ENCODINGS)
def test_every_frame_is_the_one_asked_for_with_or_without_skipping(name, codec, options):
    full_range = (lambda stream: setattr(stream.codec_context, "pix_fmt", "yuvj420p")) if codec == "mjpeg" else None
    video = opened(write_numbered(name, 300, codec=codec, options=options, prepare=full_range))
    np.testing.assert_allclose(video.edges, np.arange(301) / 25, atol=1e-3)
    for wanted in (list(range(300)), [3, 99, 100, 101, 174, 249, 299], [275], [276, 277], [40], [41, 43], [42]):
        assert numbers_shown(video, wanted) == wanted


@pytest.mark.parametrize("name", ["a.mp4", "a.ts", "a.avi", "a.h264"])
def test_a_late_frame_is_reached_without_decoding_what_comes_before(name, monkeypatch):
    video, packets = opened(write_numbered(name, 1000, options={"g": "25"})), []
    monkeypatch.setattr(
        "pipeline.video.file.decoded", lambda stream, packet, is_start: packets.append(1) or stream.decode(packet)
    )
    assert numbers_shown(video, [980]) == [980]
    assert 0 < len(packets) <= 70


def test_sparse_frames_have_the_pixels_of_a_whole_read_with_any_number_of_threads(shared):
    for name in ("sample.avi", "sample.mp4", "nasa_13013.mp4", "sample_h264.ts"):
        video = opened(path := shared / "data" / "video_formats" / name)
        whole = [picture((48, 64)) for picture in video.pictures(range(len(video.edges) - 1))]
        for threads, first in ((1, 0), (3, 1), (1, len(whole) - 9)):
            wanted = list(range(first, len(whole), 7))
            for number, picture in zip(wanted, VideoFile(path, threads).pictures(wanted), strict=True):
                assert np.array_equal(picture((48, 64)), whole[number]), (name, number)


def test_a_recording_that_starts_between_key_frames_starts_at_its_first_picture():
    data = write_numbered("whole.ts", 100, options={"g": "25", "sc_threshold": "0"}).read_bytes()
    Path("late.ts").write_bytes(data[len(data) // 188 // 3 * 188 :])
    video = opened("late.ts")
    assert numbers_shown(video, range(len(video.edges) - 1)) == list(range(50, 100))


def test_joined_recordings_whose_size_and_clock_change_are_one_video():
    small = write_numbered("small.ts", 30)
    large = write_video(
        "large.ts", [numbered_frame(number).repeat(2, axis=0).repeat(3, axis=1) for number in range(30, 60)]
    )
    Path("joined.ts").write_bytes(small.read_bytes() + large.read_bytes())
    video = opened("joined.ts")
    assert (video.size, video.edges[-1]) == ((48, 160), pytest.approx(2.4))
    assert numbers_shown(video, range(60)) == list(range(60))


def test_wide_pixels_widen_the_picture_before_it_is_turned():
    def prepare(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)
        stream.set_display_rotation(90)

    assert opened(write_numbered("a.mp4", 2, prepare=prepare)).size == (240, 48)


def test_cover_art_before_the_real_stream_is_passed_over():
    with av.open("a.mp4", "w") as container:
        cover = container.add_stream("png", width=640, height=480, pix_fmt="rgb24")
        cover.disposition = av.stream.Disposition.attached_pic.value
        real = container.add_stream("libx264", rate=25, width=160, height=48)
        container.mux(cover.encode(av.VideoFrame.from_ndarray(np.zeros((480, 640, 3), np.uint8))) + cover.encode())
        for number in range(5):
            container.mux(real.encode(av.VideoFrame.from_ndarray(numbered_frame(number))))
        container.mux(real.encode())
    with av.open("a.mp4") as container:
        assert len(container.streams.video) == 2
    assert numbers_shown(opened("a.mp4"), range(5)) == list(range(5))


@pytest.mark.parametrize(
    ("codec", "options"), [("libx264", {"flags": "+ildct+ilme"}), ("mpeg2video", {"flags": "+ildct", "b": "4M"})]
)
def test_interlaced_video_shows_one_moment_without_combs(codec, options):
    woven = numbered_frame(0b0101010101).repeat(2, axis=0)
    woven[1::2] = numbered_frame(0b1010101010)
    video = opened(write_video("a.ts", [woven] * 5, codec=codec, options=options))
    shown = next(video.pictures([2]))(video.size).astype(int)
    assert np.abs(shown - numbered_frame(0b0101010101).repeat(2, axis=0)).mean() < 5


@pytest.mark.parametrize("transfer", [16, 18])  # PQ, HLG
def test_hdr_gives_back_the_colours_that_it_was_made_from(transfer):
    """Ordinary colours, put into HDR as BT.2408 says, and one highlight."""
    colours = np.array([[30, 30, 30], [120, 120, 120], [170, 60, 50], [40, 150, 70], [255, 255, 255], [440, 440, 440]])
    to_bt2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
    nits = 203 * (colours / 255) ** 2.4 @ to_bt2020.T
    if transfer == 16:
        power = (nits / 10_000) ** (2610 / 16384)
        signal = ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)
    else:
        scene = nits / 1000 * (nits / 1000 @ [0.2627, 0.678, 0.0593])[:, None] ** (-1 / 6)
        signal = np.where(
            scene < 1 / 12, np.sqrt(3 * scene), 0.17883277 * np.log(abs(12 * scene - 0.28466892)) + 0.55991073
        )
    luma = signal @ [0.2627, 0.678, 0.0593]
    planes = [64 + 876 * luma, 512 + 896 * (signal[:, 2] - luma) / 1.8814, 512 + 896 * (signal[:, 0] - luma) / 1.4746]
    frame = av.VideoFrame(96, 32, "yuv420p10le")
    for plane, values in zip(frame.planes, planes, strict=True):
        line = np.resize(values.round().astype("<u2").repeat(plane.width // 6), plane.line_size // 2)
        plane.update(np.tile(line, plane.height).tobytes())
    with av.open("a.mkv", "w") as container:
        stream = container.add_stream("ffv1", rate=25, width=96, height=32, pix_fmt="yuv420p10le")
        for tagged in (stream.codec_context, frame):
            tagged.color_trc, tagged.color_primaries, tagged.colorspace, tagged.color_range = transfer, 9, 9, 1
        container.mux(stream.encode(frame) + stream.encode())
    shown = next(opened("a.mkv").pictures([0]))((16, 48))[8, 4::8].astype(int)
    assert np.abs(shown[:4] - colours[:4]).max() <= 10
    assert 220 < shown[4, 0] < shown[5, 0] < 255


def test_playlists_huge_frames_and_endless_clocks_are_refused():
    write_numbered("a.mp4", 2)
    Path("list.mp4").write_text("ffconcat version 1.0\nfile a.mp4\n")
    write_numbered("endless.mkv", 2, milliseconds=[0, 400_000_000])
    Path("huge.y4m").write_bytes(b"YUV4MPEG2 W10000 H10000 F25:1 Cmono\nFRAME\n")
    for name, phrase in (("list.mp4", "playlist"), ("endless.mkv", "the limit is 100"), ("huge.y4m", "10000 x 10000")):
        with pytest.raises(VideoError, match=phrase):
            opened(name)
    Image.new("1", (9000, 9000)).save("1.png")
    with pytest.raises(VideoError, match="9000 x 9000"):
        FrameFolder(Path(), ["1.png"], 25)


def test_every_ordinary_format_and_a_single_frame_go_through_every_stage(shared, hub_models, i3d_weights):
    paths = [*sorted((shared / "data" / "video_formats").iterdir()), write_numbered("one.mp4", 1)]
    write_manifest("manifest.csv", "video,id", *(f"{path},{path.name}" for path in paths))
    stages = (
        "i3d swin flow maps boxes actors group patches --clips 1 --window 8 --frames 2 --size 64x96 --short-side 128"
    )
    models = f"--set i3d.weights={i3d_weights} --set swin.model=swin-t --set swin.weights=imagenet --set flow.model=dis"
    refuse(f"pipe extract {stages} --step 1000 {models}", "1 video of 18 failed", "no video stream", status=1)
    assert [line["done"] for line in json.loads(succeed("pipe status --json").stdout)] == [
        17
    ] * 11  # with two sets of tracks, and their tracklets
    view = view_of()
    late = view.read(view.find("i3d"), "bbb_800x640_768kbps_30fps_avc_2b_firstpts_10_sec.mp4")["times"]
    assert late.mean() == pytest.approx(2, abs=0.05)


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
        stream.codec_context.width = stream.codec_context.height = 64
        stream.codec_context.colorspace, stream.codec_context.color_range = matrix, value_range
        frame = av.VideoFrame.from_ndarray(np.tile(colour, (64, 64, 1)), format="rgb24")
        container.mux(
            stream.encode(frame.reformat(format="yuv420p", dst_colorspace=matrix, dst_color_range=value_range))
        )
        container.mux(stream.encode())
    assert np.abs(next(opened("a.mp4").pictures([0]))((32, 32)).astype(int) - colour).max() <= 2


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.flv", "a.ts"])
def test_a_file_that_was_cut_short_is_refused(name):
    noise = np.random.default_rng(0).integers(255, size=(100, 48, 64, 3), dtype=np.uint8)
    path = write_video(name, noise, muxing={"movflags": "faststart"} if name == "a.mp4" else None)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3 + 1])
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
    video = FrameFolder(Path(), frame_names("."), fps=10)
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


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="it counts threads in /proc")
def test_decoding_and_scaling_start_no_thread_of_their_own():
    path = write_video("a.mp4", [np.zeros((720, 1280, 3), np.uint8)] * 3)
    before, pictures = set(Path("/proc/self/task").iterdir()), opened(path).pictures([0, 1])
    next(pictures)((224, 224))
    assert set(Path("/proc/self/task").iterdir()) <= before
