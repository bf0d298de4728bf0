"""Other libraries' models against those libraries, I3D's flow stream, joined backbones, and `pipe models`."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image

from benchmarks.plain_i3d import plain_i3d, seeded_i3d
from data_manifests import InputError
from heads.data.joining import joined_backbone
from pipeline.extractors import Clips, flow
from pipeline.extractors.catalogue import models
from tests.runs import predictions, saved, store
from tests.scenes import GRID
from tests.support import cosines, refuse, relative_error, succeed, unavailable, view_of, write_manifest

WIDTHS = {each.name: each.width for each in models()}


@pytest.fixture
def frames(shared):
    """32 real frames at 224 x 224, in a folder without loss."""
    import av

    with av.open(str(shared / "data" / "ut_interaction" / "set2" / "15_13_3.avi")) as container:
        pixels = np.stack(
            [each.to_ndarray(width=224, height=224, format="rgb24") for each in container.decode()][:64:2]
        )
    Path("clip").mkdir()
    for number, frame in enumerate(pixels):
        Image.fromarray(frame).save(f"clip/{number}.png")
    write_manifest("manifest.csv", "video", "clip")
    return pixels


def extracted(command, name, device="cpu"):
    """Its exact features, after checking that the fast ones are close."""
    succeed(f"{command} --precision exact --device {device}")
    succeed(f"{command} --name fast --device {device}")
    view = view_of()
    exact, fast = (view.read(view.find(each), "clip")["features"] for each in (name, "fast"))
    assert cosines(exact, fast).min() > 0.999 and exact.shape[1] == WIDTHS.get(name, exact.shape[1])
    return exact


@pytest.mark.parametrize("name", ["i3d_r50", "slowfast_r50", "x3d_m"])
@torch.no_grad()
def test_pytorchvideo_features_are_what_its_classifier_reads(name, frames, device):
    from pytorchvideo.models import hub

    torch.manual_seed(0)
    network, count = getattr(hub, name)().eval(), Clips(model=f"pytorchvideo:{name}").window
    for module in network.modules():  # the last norm of each block starts at zero, which would hide the block
        if isinstance(module, torch.nn.BatchNorm3d) and not module.weight.any():
            module.weight.fill_(0.3)
    torch.save({"model_state": network.state_dict()}, "weights.pyth")
    found = extracted(
        f"pipe extract-clips --model pytorchvideo:{name} --weights weights.pyth --stride 1 --hop 99", name, device
    )
    clip, read = (torch.from_numpy(frames[:count]).permute(3, 0, 1, 2)[None] / 255 - 0.45) / 0.225, []
    network.blocks[-1].proj.register_forward_pre_hook(lambda _, inputs: read.append(inputs[0].flatten()))
    network([clip[:, :, torch.linspace(0, 31, 8).long()], clip] if "slowfast" in name else clip)
    assert relative_error(found[0], read[0]) < 1e-3


@pytest.mark.parametrize("repo", ["microsoft/xclip-base-patch32", "facebook/dinov2-small"])
@torch.no_grad()
def test_transformers_models_match_their_own_processor_and_network(repo, frames, device):
    try:
        folder = Clips(model=f"hf:{repo}").weight_files()[0].parent
    except InputError as error:
        unavailable(str(error))
    found = extracted(f"pipe extract-clips --model hf:{repo} --window 32", repo.partition("/")[2], device)
    network, processor = (
        transformers.AutoModel.from_pretrained(folder),
        transformers.AutoImageProcessor.from_pretrained(folder),
    )
    shown = list(frames[2::4] if "xclip" in repo else frames[4::8])
    pixels = processor(shown, do_resize=False, do_center_crop=False, return_tensors="pt").pixel_values
    expected = network.get_video_features(pixels) if "xclip" in repo else network(pixels)
    assert relative_error(found[0], expected.pooler_output.mean(0)) < 1e-3


@torch.no_grad()
def test_a_timm_model_is_pooled_over_its_window(frames, device):
    torch.manual_seed(0)
    torch.save(timm.create_model(name := "vit_small_patch14_dinov2").state_dict(), "weights.pth")
    found = extracted(
        f"pipe extract-clips --model timm:{name} --weights weights.pth --window 32 --pooled-frames 2", name, device
    )
    network = timm.create_model(
        name, pretrained=True, pretrained_cfg_overlay={"file": "weights.pth"}, img_size=224
    ).eval()
    pixels = (torch.from_numpy(frames[[8, 24]]) / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor(
        [0.229, 0.224, 0.225]
    )
    assert relative_error(found[0], network(pixels.movedim(-1, 1)).mean(0)) < 1e-3
    refuse("pipe extract-clips", "pytorchvideo:x3d_m")
    refuse("pipe extract-clips --model timm:nothing", "timm has no model")


def test_the_flow_stream_reads_each_pair_once_however_its_windows_overlap(frames, monkeypatch):
    torch.manual_seed(0)
    tensors, pairs, dis_flow = seeded_i3d(), [], flow.dis_flow
    torch.save(tensors, "rgb.pth")
    tensors["conv3d_1a_7x7.conv3d.weight"] = tensors["conv3d_1a_7x7.conv3d.weight"][:, :2].clone()
    torch.save(tensors, "flow.pth")
    monkeypatch.setattr(flow, "dis_flow", lambda batch: pairs.extend(batch) or dis_flow(batch))
    found = extracted("pipe extract-i3d-flow --weights flow.pth --hop 8", "i3d-flow")
    assert (len(found), len(pairs)) == (3, 32)
    view = view_of()
    vectors = torch.from_numpy(view.read(view.find("flow-vectors"), "clip")["vectors"]).float()
    assert (
        relative_error(found[1], plain_i3d(tensors, (vectors[8:24] / 20).clamp(-1, 1).transpose(0, 1)[None])[0]) < 1e-3
    )

    succeed("pipe extract-flow --model dis --size 112x448 --frames all --vectors --name wide")
    succeed("pipe extract-i3d-flow --weights flow.pth --hop 8 --flow wide --name other")
    assert cosines(view_of().read(view_of().find("other"), "clip")["features"], found).min() > 0.97
    succeed("pipe extract-flow --model dis --size 64x64")
    refuse("pipe extract-i3d-flow --weights flow.pth --flow flow", "--frames all", "--vectors")
    refuse("pipe extract-i3d-flow --weights rgb.pth", "does not hold flow I3D weights")


def test_joined_backbones_are_matched_by_time_and_predict_like_one(scenes):
    first = {"features": np.array([[1], [2], [3]]), "times": np.array([[0, 1], [1, 2], [2, 3]])}
    second = {"features": np.array([[10.0], [20]]), "times": np.array([[0, 2], [2, 3]])}
    assert joined_backbone({"backbone": first, "backbone+1": second})["features"].tolist() == [
        [1, 10],
        [2, 10],
        [3, 20],
    ]

    succeed(f"pipe extract grid {GRID} --set grid.cells=1 --set grid.hop=20 --set grid.name=coarse")
    succeed("heads train usdl --backbone grid+coarse --epochs 1")
    run = "runs/usdl-grid+coarse-1"
    assert saved(run, "settings")["widths"]["clips"] == 54 + 6
    succeed(f"{saved(run, 'settings')['command']} --out again")
    (answer,) = json.loads(succeed("heads predict again videos/20.mp4 --cache empty --json --overlay a.mp4").stdout)
    assert answer["score"] == float(predictions(run)[20]["prediction"])
    store("maps", lambda number, rng: {"maps": rng.normal(size=(3, 4, 2, 2))})
    succeed("heads train pool --backbone maps+grid")
    refuse("heads train dfwsgar --backbone maps+grid", "cannot be joined")
    refuse("heads train ridge --backbone grid+x3d_m", "pipe extract-clips", "pytorchvideo:x3d_m")


def test_models_are_listed_and_downloaded_ahead(hub_models):
    listed = {each["name"]: each for each in json.loads(succeed("pipe models --json").stdout)}
    assert [listed[name]["downloaded"] for name in ("resnet18", "swin-b", "dis")] == [True, False, None]
    assert "research only" in succeed("pipe models").stdout
    assert all(
        Path(line).is_file() for line in succeed("pipe models --download detr --download resnet18").stdout.split()
    )
    refuse("pipe models --download i4d", "Choose from")


REFERENCE = """
import json, sys, mmdet, torch
from pathlib import Path
from mmdet.apis import inference_detector, init_detector
from mmengine.logging import HistoryBuffer

torch.manual_seed(0)
config = next(Path(mmdet.__file__).parent.glob(f".mim/configs/*/{sys.argv[1]}.py"))
model = init_detector(str(config), None, device="cpu")
for branch in model.bbox_head.cls_branches:
    branch.bias.data[[0, 2]] = 2
saved = {"state_dict": model.state_dict(), "meta": {"dataset_meta": model.dataset_meta}}
torch.save({**saved, "message_hub": HistoryBuffer([1], [1])}, "dino.pth")
found = inference_detector(model, "clip/0.png").pred_instances
found = found[found.labels == 0]
Path("reference.json").write_text(json.dumps([found.bboxes.tolist(), found.scores.tolist()]))
"""


@pytest.mark.skipif(
    not os.environ.get("GROUPACT_MMDET_PYTHON"), reason="GROUPACT_MMDET_PYTHON names no mmdet environment"
)
def test_mmdets_dino_gives_the_boxes_of_its_own_inference(frames, hub_models):
    Image.fromarray(frames[0, :128]).save("clip/0.png")
    write_manifest("manifest.csv", "video,end", "clip,0.04")
    config = "dino-4scale_r50_8xb2-12e_coco"
    subprocess.run([os.environ["GROUPACT_MMDET_PYTHON"], "-c", REFERENCE, config], check=True)
    command = f"pipe extract-boxes --model mmdet:{config} --weights dino.pth --threshold 0"
    succeed(f"{command} --python {os.environ['GROUPACT_MMDET_PYTHON']}")
    boxes, scores = (np.array(each)[:100] for each in json.loads(Path("reference.json").read_text()))
    view = view_of()
    entry = view.read(view.find("boxes"), "clip")
    assert entry["valid"].sum() == len(scores) > 10 and "python" not in view.find("boxes").options
    np.testing.assert_allclose(entry["scores"][0, : len(scores)], scores, atol=1e-5)
    np.testing.assert_allclose(
        np.sort(entry["boxes"][0, : len(scores)], 0), np.sort(boxes / [224, 128, 224, 128], 0), atol=1e-4
    )
    assert "0 computed" in succeed(command).stdout
    assert "8.0 people" in succeed("pipe extract-actors").stdout
    torch.save({"state_dict": {"a": torch.ones(1)}}, "other.pth")
    refuse(command.replace("dino.pth", "other.pth"), "the weights lack")
    refuse(command.replace(config, "nothing"), "neither a file nor a config")


def test_mmdet_without_its_environment_says_how_to_make_one(frames, monkeypatch):
    monkeypatch.delenv("GROUPACT_MMDET_PYTHON", raising=False)
    Path("dino.pth").touch()
    command = "pipe extract-boxes --model mmdet:dino --weights dino.pth"
    assert Path(refuse(command, "--python").stderr.split(" -f ")[1].split("\n")[0]).is_file()
    refuse(f"{command} --python nowhere/python", "cannot be run")
    refuse("pipe extract-boxes --model mmdet:dino", "go together")
