"""The extractors through the command line, on real pictures."""

import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision
import transformers
from PIL import Image

from benchmarks.detection import annotated_players, best_overlaps, detect
from data_manifests import InputError
from pipeline.extractors import I3D, Boxes
from pipeline.networks import onednn
from pipeline.networks.detector import load_detector
from pipeline.networks.int8 import Int8Conv
from pipeline.networks.precision import Formats
from pipeline.networks.transformers_detector import TransformersDetector
from tests.support import cosines, opened, refuse, succeed, view_of, write_manifest


def entry(name, id):
    view = view_of()
    return view.read(view.find(name), id)


def frame_folder(name, frames):
    Path(name).mkdir()
    for number, frame in enumerate(frames):
        Image.fromarray(frame).save(f"{name}/{number}.png", compress_level=1)
    write_manifest("manifest.csv", "video", name)


@pytest.fixture
def two_people(shared):
    shutil.copy(shared / "data" / "ut_interaction" / "set1" / "10_2_1.avi", "hug.avi")
    write_manifest("manifest.csv", "video", "hug.avi")


@pytest.fixture
def flat_video(shared):
    """Of UT-Interaction's videos, the one on which 16 bits stray furthest."""
    shutil.copy(shared / "data" / "ut_interaction" / "set2" / "7_12_3.avi", "flat.avi")
    write_manifest("manifest.csv", "video", "flat.avi")


def test_i3d_from_frames_to_the_cache_matches_the_reference(shared, i3d_weights, device):
    reference = np.load(shared / "reference" / "i3d.npz")
    frame_folder("clip", reference["frames"])
    for precision, least in [("exact", 0.999999), ("fast", 0.999)]:
        succeed(
            f"pipe extract-i3d --weights {i3d_weights} --precision {precision} --name {precision} --device {device}"
        )
        arrays = entry(precision, "clip")
        assert (arrays["features"].dtype, arrays["times"].tolist()) == (np.float16, [[0, 0.64]])
        assert cosines(arrays["features"][0], reference["features"]) >= least


def test_fast_stays_close_to_exact_on_real_video(flat_video, hub_models, i3d_weights, device):
    stages = f"i3d swin actors --clips 2 --set i3d.weights={i3d_weights} --set swin.weights=imagenet --model swin-t"
    succeed(f"pipe extract-boxes --clips 2 --precision exact --device {device}")
    for precision in ("exact", "fast"):
        names = " ".join(f"--set {stage}.name={stage}-{precision}" for stage in ("i3d", "swin", "actors"))
        succeed(f"pipe extract {stages} --precision {precision} {names} --device {device}")
    for stage, shape in [("i3d", (2, 1024)), ("swin", (2, 768)), ("actors", (2, 24, 1056))]:
        exact, fast = entry(f"{stage}-exact", "flat"), entry(f"{stage}-fast", "flat")
        rows = exact.get("valid", slice(None))
        assert exact["features"].shape == shape
        assert cosines(exact["features"][rows], fast["features"][rows]).min() >= 0.999
    clips, keys = entry("i3d-fast", "flat")["times"], entry("actors-fast", "flat")["times"]
    np.testing.assert_allclose(keys.mean(axis=1), clips.mean(axis=1), atol=0.05)


@pytest.mark.parametrize("model", ["resnet18", "resnet18 --stage layer3", "inception_v3", "i3d", None])
def test_fast_maps_and_patches_stay_close_to_exact_on_real_video(model, flat_video, hub_models, i3d_weights, device):
    stage, array = (f"maps --frames 2 --model {model}", "maps") if model else ("patches --step 60", "patches")
    stage += f" --weights {i3d_weights}" * (model == "i3d")
    for precision in ("exact", "fast"):
        succeed(f"pipe extract-{stage} --precision {precision} --name {precision} --device {device}")
    exact, fast = (entry(precision, "flat")[array] for precision in ("exact", "fast"))
    assert cosines(exact.reshape(len(exact), -1), fast.reshape(len(fast), -1)).min() >= 0.999


def test_dis_is_accurate_on_rubber_whale(shared):
    folder = shared / "data" / "flow" / "RubberWhale"
    write_manifest("manifest.csv", "video,id", f"{folder},whale")
    truth = np.fromfile(folder / "flow10.flo", np.float32, offset=12).reshape(388, 584, 2).transpose(2, 0, 1)
    succeed("pipe extract-flow --model dis --frames all --size 388x584 --vectors")
    arrays, known = entry("flow", "whale"), (np.abs(truth) < 1e9).all(axis=0)
    assert np.linalg.norm((arrays["vectors"][0] - truth)[:, known], axis=0).mean() < 0.3


def test_flow_of_a_known_shift_is_in_pixels_and_points_forward_to_the_last_frame(shared):
    picture = np.asarray(Image.open(shared / "data" / "flow" / "Venus" / "frame10.png").convert("RGB"))
    frame_folder("shift", [picture[50 + 2 * step :, 50 - 4 * step :][:200, :300] for step in range(3)])
    succeed("pipe extract-flow --model dis --frames all --size 100x150 --vectors")
    arrays = entry("flow", "shift")
    np.testing.assert_allclose(np.median(arrays["vectors"], axis=(2, 3)), [[2, -1]] * 3, atol=0.1)
    np.testing.assert_allclose(np.median(arrays["magnitude"], axis=(1, 2)), np.sqrt(5), atol=0.1)


def test_removing_camera_motion_leaves_what_moves_against_the_pan(shared):
    picture = np.asarray(Image.open(shared / "data" / "flow" / "Venus" / "frame10.png").convert("RGB"))
    frames = [picture[:200, 4 * step :][:, :320].copy() for step in range(2)]
    for frame in frames:
        frame[60:140, 120:200] = picture[250:330, 100:180]  # followed by the camera
    frame_folder("pan", frames)
    for name, option, expected in [("raw", "", [4, 0]), ("steady", "--remove-camera-motion", [0, 4])]:
        succeed(f"pipe extract-flow --model dis --frames 1 --size 200x320 --name {name} {option}")
        magnitude = entry(name, "pan")["magnitude"][0]
        np.testing.assert_allclose([np.median(magnitude), magnitude[25, 40]], expected, atol=0.3)


def test_raft_runs_from_a_torchvision_file_at_any_size_and_fast_stays_close(two_people, device):
    torch.manual_seed(0)
    torch.save(torchvision.models.optical_flow.raft_small().state_dict(), "raft.pth")
    command = f"pipe extract-flow --model raft-small --weights raft.pth --frames 2 --size 60x100 --device {device}"
    succeed(command)
    for precision in ("exact", "fast"):
        succeed(f"{command} --vectors --precision {precision} --name {precision}")
    assert cosines(*(entry(each, "hug")["vectors"].reshape(2, -1) for each in ("exact", "fast"))).min() >= 0.999
    assert entry("flow", "hug")["magnitude"].shape == (2, 15, 25)
    refuse("pipe extract-flow --model raft --weights raft.pth", "does not hold raft weights")


def test_resnet_maps_from_frames_to_the_cache_match_timm(shared, hub_models, device):
    frames = np.load(shared / "reference" / "i3d.npz")["frames"]
    frame_folder("clip", frames)
    reference = timm.create_model("resnet18.a1_in1k", pretrained=True, features_only=True).eval().requires_grad_(False)
    pixels = torch.from_numpy(frames[[4, 12]]).movedim(-1, 1) / 255
    stages = reference(
        torchvision.transforms.functional.normalize(pixels, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    )
    for name, options, expected, least in [
        ("resnet18", "", stages[-1], 0.999),
        ("exact", "--precision exact --stage layer3 --name exact", stages[-2], 0.999999),
        ("resnet18-pooled", "--pooled", stages[-1].mean((2, 3), keepdim=True), 0.999),
    ]:
        notes = succeed(f"pipe extract-maps --frames 2 --size 224x224 --device {device} {options}").stderr
        maps = entry(name, "clip")["maps"]
        assert f"{name} will take about" in notes
        assert maps.shape == expected.shape
        assert cosines(maps.reshape(2, -1), expected.flatten(1)).min() >= least
    refuse("pipe extract-maps --stage layer9", "Its stages: act1, layer1")
    refuse("pipe extract-maps --model resnet19", "timm has no model")


def test_i3d_maps_have_a_row_for_each_frame_of_the_flow(shared, i3d_weights):
    reference = np.load(shared / "reference" / "i3d.npz")
    frame_folder("clip", reference["frames"])
    stages = f"--set maps.model=i3d --set maps.weights={i3d_weights} --set flow.model=dis"
    succeed(f"pipe extract maps flow --frames 4 --size 224x224 {stages}")
    maps = entry("i3d-maps", "clip")
    assert maps["maps"].shape == (4, 1024, 7, 7)
    assert cosines(maps["maps"].mean((0, 2, 3), dtype=np.float32), reference["features"]) >= 0.999
    np.testing.assert_array_equal(maps["times"], entry("flow", "clip")["times"])
    succeed(f"pipe extract maps --frames 37 --size 32x32 {stages.rpartition(' --set')[0]} --set maps.name=passes")
    assert entry("passes", "clip")["maps"].shape == (37, 1024, 1, 1)


def test_flownet2_from_frames_to_the_cache_matches_the_reference(shared, flownet2_weights, device):
    reference = np.load(shared / "reference" / "flownet2.npz")
    frame_folder("pair", reference["frames"])
    options = f"--weights {flownet2_weights} --frames all --size 128x192 --vectors --device {device}"
    assert succeed(f"pipe extract-flow {options}").stderr.count("research only") == 1
    arrays = entry("flow", "pair")
    assert cosines(arrays["vectors"][0].ravel(), reference["flow"].ravel()) >= 0.999
    expected = np.linalg.norm(reference["flow"], axis=0).reshape(32, 4, 48, 4).mean(axis=(1, 3))
    assert cosines(arrays["magnitude"][0].ravel(), expected.ravel()) >= 0.999


def test_every_number_format_finds_the_same_two_people_whatever_this_cpu_prefers(shared, hub_models):
    """For a detector of transformers, which layers are lowered goes by their names, and those may change."""
    video = opened(min((shared / "data" / "ut_interaction" / "set1").iterdir()))
    frames, files = next(video.pictures([0]))((192, 256))[None], Boxes().weight_files()
    cpu = torch.device("cpu")
    exact = load_detector(files, "detr", cpu, Formats()).detect(frames, 0.5)[0].boxes
    assert len(exact) == 2
    lowered = [
        load_detector(files, "detr", cpu, Formats(torch.bfloat16)),
        TransformersDetector(files[0].parent, "detr", cpu, Formats(torch.bfloat16)),
    ]
    if onednn.has_int8():
        lowered.append(load_detector(files, "detr", cpu, Formats(has_int8=True)))
        assert any(isinstance(each, Int8Conv) for each in lowered[-1].network.modules())
    for detector in lowered:
        fast = detector.detect(np.concatenate([frames // 2, frames]), 0.5)[1].boxes
        np.testing.assert_allclose(np.sort(fast, axis=0), np.sort(exact, axis=0), atol=0.01)


def test_the_detector_finds_annotated_volleyball_players(shared, hub_models, device):
    players = annotated_players(shared / "data" / "volleyball")
    fast, exact = (detect(list(players), Boxes(precision=each), str(device)) for each in ("fast", "exact"))
    recalled = best_overlaps(list(players.values()), fast) >= 0.5
    assert len(recalled) > 50
    assert recalled.mean() > 0.85
    assert best_overlaps([boxes[:12] for boxes in exact], fast).mean() > 0.98


def test_exact_detr_is_that_of_transformers(hub_models):
    files = Boxes().weight_files()
    ours = load_detector(files, "DETR", torch.device("cpu"), Formats()).network
    theirs = transformers.AutoModelForObjectDetection.from_pretrained(files[0].parent).requires_grad_(False)
    frames = torch.randn(2, 3, 150, 224, generator=torch.Generator().manual_seed(0))
    probabilities, boxes = ours(frames)
    expected = theirs(frames)
    torch.testing.assert_close(probabilities, expected.logits.softmax(-1)[..., :-1], atol=1e-3, rtol=0)
    corners = torchvision.ops.box_convert(expected.pred_boxes, "cxcywh", "xyxy")
    torch.testing.assert_close(boxes, corners, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("file", "change"), [("config.json", {"dilation": True}), ("preprocessor_config.json", {"image_std": [1, 1, 1]})]
)
def test_a_detr_of_another_kind_is_left_to_transformers(file, change, hub_models):
    Path("detr").mkdir()
    files = [Path("detr", each.name) for each in Boxes().weight_files()]
    for own, published in zip(files, Boxes().weight_files(), strict=True):
        shutil.copy(published, own)
    Path("detr", file).write_text(json.dumps(json.loads(Path("detr", file).read_text()) | change))
    assert isinstance(load_detector(files, "DETR", torch.device("cpu"), Formats()), TransformersDetector)
    Path("detr", file).write_text("{")
    with pytest.raises(InputError, match="does not hold a model's settings"):
        load_detector(files, "DETR", torch.device("cpu"), Formats())


def test_the_default_stages_about_people_import_no_library_of_models(two_people, hub_models):
    """Those imports would be a third of the wait for a first answer."""
    code = (
        "import sys; from cache.features import open_view; from pipeline.extraction import extract;"
        "from pipeline.extractors import Actors; extract(open_view('manifest.csv'), {'actors': Actors(clips=1)});"
        "print(sorted(sys.modules.keys() & {'timm', 'torchvision', 'transformers', 'pipeline.networks.inception'}))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "['pipeline.networks.inception']"


def test_the_papers_actors_make_their_boxes_mask_empty_slots_and_keep_to_a_region(two_people, hub_models):
    output = succeed("pipe extract-actors --clips 1 --people confident").stdout
    actors, boxes = entry("actors", "hug"), entry("boxes", "hug")
    people = boxes["valid"].sum()
    assert 2 <= people <= 4  # a hugging pair may get a third box
    assert f"{people}.0 people per key frame" in output
    assert actors["valid"][0].tolist() == actors["features"][0].any(axis=-1).tolist() == [n < people for n in range(8)]
    np.testing.assert_array_equal(actors["boxes"], boxes["boxes"][:, :8])

    centres = boxes["boxes"][0, :people, ::2].mean(axis=1)
    left = np.sort(centres)[-2:].mean()
    output = succeed(
        f"pipe extract-actors --clips 1 --region {left},0,1,1 --max-actors 3 --name right --people confident"
    ).stdout
    assert "0 computed, 1 already" in output.splitlines()[0]
    right = entry("right", "hug")
    assert right["valid"].tolist() == [[True, False, False]]
    np.testing.assert_array_equal(right["boxes"][0, 0], boxes["boxes"][0, centres.argmax()])


@pytest.mark.parametrize("people", ["players", "confident"])
def test_whole_crops_average_to_the_usual_features_and_imported_boxes_are_read(two_people, hub_models, people):
    def import_boxes(width):
        person = {"boxes": np.array([[0.9, 0.9, 0.1, 0.1], [0.4, 0.5, width, 0.8]]), "box_label": ["ball", "person"]}
        Path("boxes.pkl").write_bytes(pickle.dumps({("hug", f"{frame:04d}"): person for frame in (3, 40)}))
        succeed("pipe import boxes boxes.pkl --fps 30")

    import_boxes(0.2)
    succeed(command := f"pipe extract-actors --max-actors 2 --people {people}")
    succeed(f"{command} --crops --name crops")
    actors, crops = entry("actors", "hug"), entry("crops", "hug")
    np.testing.assert_allclose(actors["times"][:, 0], [3 / 30, 40 / 30], atol=0.02)
    np.testing.assert_allclose(actors["boxes"][0], [[0.3, 0.1, 0.5, 0.9], [0, 0, 0, 0]], atol=1e-3)
    means = crops["features"].reshape(2, 2, 1056, 25).mean(-1, dtype=np.float32)
    np.testing.assert_allclose(means, actors["features"], atol=0.01)
    assert "1 computed" not in succeed(command).stdout
    import_boxes(0.4)
    assert "1 computed" in succeed(command).stdout


def test_actors_read_the_boxes_that_the_user_made_and_never_guess(two_people, hub_models):
    succeed("pipe extract-boxes --clips 2 --short-side 200")
    succeed("pipe extract-actors")
    assert len(entry("actors", "hug")["times"]) == 2
    succeed("pipe extract-boxes --clips 1 --short-side 200")
    refuse("pipe extract-actors", "could mean 2 sets", "clips=1", "clips=2")
    assert "1 computed" in succeed("pipe extract-actors --clips 1").stdout.splitlines()[1]


def save_tiny_detector(folder, labels):
    """A YOLOS whose every query is sure of its second class."""
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.YolosConfig(
        **sizes, image_size=[64, 64], num_detection_tokens=3, id2label=dict(enumerate(labels))
    )
    model = transformers.YolosForObjectDetection(config)
    model.class_labels_classifier.layers[-1].bias.data = torch.tensor([0.0, 9.0, 0.0])
    model.save_pretrained(folder)
    transformers.YolosImageProcessor(size={"height": 64, "width": 64}).save_pretrained(folder)


def test_any_detector_works_and_its_person_class_is_found_by_name(two_people):
    for labels, people in [(["ball", "Person"], 3), (["person", "ball"], 0)]:
        save_tiny_detector("detector", labels)
        assert f"{people}.0 people" in succeed("pipe extract-boxes --model detector --clips 2").stdout
    save_tiny_detector("detector", ["net", "ball"])
    refuse("pipe extract-boxes --model detector", "no class named", "net, ball")

    tensors = safetensors.torch.load(Path("detector/model.safetensors").read_bytes())
    safetensors.torch.save_file(
        {name: tensors[name] for name in tensors if "bbox" not in name}, "detector/model.safetensors"
    )
    refuse("pipe extract-boxes --model detector", "lacks weights")


def test_boxes_are_not_extended_with_a_detector_that_has_changed(two_people, shared, hub_models):
    save_tiny_detector("detector", ["ball", "person"])
    succeed("pipe extract-boxes --model detector --clips 1")
    save_tiny_detector("detector", ["person", "ball"])
    write_manifest("manifest.csv", "video,start", "hug.avi,", "hug.avi,1")
    refuse("pipe extract-actors", "has changed since")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_i3d_in_int8_keeps_its_bound_and_no_clip_depends_on_its_batch(dtype, shared, i3d_weights, monkeypatch):
    if not onednn.has_int8():
        pytest.skip("this CPU has no VNNI")
    clip = np.load(shared / "reference" / "i3d.npz")["frames"][:8]
    clips = np.stack([clip, clip // 4, np.full_like(clip, 16)])
    extractor, cpu = I3D(weights=str(i3d_weights)), torch.device("cpu")
    exact, plainly = extractor.network(cpu, Formats())
    network, normalise = extractor.network(cpu, Formats(dtype, has_int8=True))
    assert isinstance(network.stem, Int8Conv)
    together = network(normalise(clips))
    assert cosines(together, exact(plainly(clips))).min() >= 0.9995
    assert cosines(together[1], network(normalise(clips[1:2]))[0]) >= 0.99999

    monkeypatch.setattr("pipeline.networks.int8.LARGEST_LEVEL", 7)  # as if the weights did not suit it
    network, _ = extractor.network(cpu, Formats(dtype, has_int8=True))
    assert not any(isinstance(each, Int8Conv) for each in network.modules())
