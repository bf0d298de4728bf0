"""Each network against a reference."""

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
import torchvision

from data_manifests import InputError
from pipeline.devices import inference_lanes
from pipeline.extractors import Actors, Swin
from pipeline.networks import i3d, swin
from pipeline.networks.actor_encoder import ActorEncoder
from pipeline.networks.checkpoints import Checkpoint
from pipeline.networks.flownet2 import FlowNet2
from pipeline.networks.layers import Normalise, flow_at_any_size
from tests.support import relative_error

PIERGIAJ_NAMES = [
    ("branch_0", "b0"),
    ("branch_1.0", "b1a"),
    ("branch_1.1", "b1b"),
    ("branch_2.0", "b2a"),
    ("branch_2.1", "b2b"),
    ("branch_3.1", "b3b"),
    ("batch3d", "bn"),
    ("conv3d_0c_1x1", "logits"),
    ("mixed_", "Mixed_"),
    ("conv3d_", "Conv3d_"),
]


@pytest.fixture(autouse=True, params=["best kernels", "portable kernels"])
def kernels(request, monkeypatch):
    """The portable ones are those that a GPU, or a CPU without oneDNN, is given."""
    if request.param == "portable kernels":
        monkeypatch.setattr("pipeline.networks.layers._has_onednn", lambda x: False)


def infer(network, inputs, device):
    with inference_lanes(device) as lanes:
        return lanes.submit(network.to(device), inputs.to(device)).result().cpu()


def i3d_features(path, frames, device, dtype=torch.float32):
    network = i3d.I3D(Checkpoint.read(path, "I3D")).to(dtype)
    return infer(network, Normalise([0.5] * 3, [0.5] * 3, device, dtype)(frames[None]), device)[0]


def test_i3d_matches_the_reference_in_both_key_layouts(shared, i3d_weights, device, tmp_path):
    reference = np.load(shared / "reference" / "i3d.npz")
    tensors = torch.load(i3d_weights)
    for old, new in PIERGIAJ_NAMES:
        tensors = {name.replace(old, new): tensor for name, tensor in tensors.items()}
    torch.save({f"module.{name}": tensor for name, tensor in tensors.items()}, "rgb_imagenet.pt")
    for path in (i3d_weights, tmp_path / "rgb_imagenet.pt"):
        assert relative_error(i3d_features(path, reference["frames"], device), reference["features"]) < 1e-4

    del tensors["Mixed_4d.b2b.bn.running_var"]
    with pytest.raises(InputError, match=r"Mixed_4d\.b2b\.bn\.running_var"):
        i3d.I3D(Checkpoint(tensors, ""))


@pytest.mark.parametrize(("kernel", "stride"), [((3, 3, 3), (1, 1, 1)), *i3d.POOLS_BEFORE_STAGES])
@pytest.mark.parametrize("size", [(4, 6, 8), (5, 7, 3), (1, 2, 1)])
def test_i3d_pooling_pads_as_tensorflow_does(kernel, stride, size):
    maps = torch.rand(2, 3, *size, generator=torch.Generator().manual_seed(0))
    totals = [max((-(-n // s) - 1) * s + k - n, 0) for n, k, s in zip(size, kernel, stride, strict=True)]
    padded = F.pad(maps, [side for total in totals[::-1] for side in (total // 2, total - total // 2)])
    assert torch.equal(i3d.MaxPool(kernel, stride)(maps), F.max_pool3d(padded, kernel, stride))


@pytest.mark.parametrize(
    ("variant", "shape"),
    [
        ("t", (1, 16, 224, 224)),
        ("t", (2, 21, 72, 120)),
        ("t", (1, 32, 64, 64)),
        ("s", (1, 8, 64, 64)),
        ("b", (1, 8, 64, 64)),
    ],
)
def test_swin_matches_torchvision_on_seeded_weights(variant, shape, device):
    torch.manual_seed(0)
    reference = getattr(torchvision.models.video, f"swin3d_{variant}")().eval().requires_grad_(False)
    reference.head = torch.nn.Identity()
    for name, parameter in reference.named_parameters():
        if "bias" in name or "qkv" in name:  # large enough that positions and masks matter
            parameter.normal_(0, 1.0 if "table" in name else 0.08)
    clips = torch.randn(*shape, 3)
    checkpoint = Checkpoint(reference.state_dict(), "")
    found = infer(swin.VideoSwin(checkpoint, f"swin-{variant}"), clips, device)
    assert relative_error(found, reference(clips.movedim(-1, 1))) < 1e-5
    with pytest.raises(InputError):
        swin.VideoSwin(checkpoint, "swin-s" if variant == "t" else "swin-t")


def test_an_inflated_swin_sees_a_still_clip_as_timm_sees_its_frame(hub_models, device):
    checkpoint = Checkpoint.read(Swin(model="swin-t", weights="imagenet").weight_files()[0], "")
    reference = timm.create_model("swin_tiny_patch4_window7_224").eval().requires_grad_(False)
    reference.load_state_dict(timm.models.swin_transformer.checkpoint_filter_fn(checkpoint.tensors, reference))
    frame = torch.randn(1, 224, 224, 3, generator=torch.Generator().manual_seed(0))
    expected = reference.forward_features(frame.movedim(-1, 1)).mean((1, 2))
    found = infer(swin.VideoSwin(swin.inflate(checkpoint), "swin-t"), frame[:, None].repeat(1, 8, 1, 1, 1), device)
    assert relative_error(found, expected) < 1e-4


def test_flownet2_matches_the_reference_from_both_checkpoint_forms(shared, flownet2_weights, device, tmp_path):
    reference = np.load(shared / "reference" / "flownet2.npz")
    pairs = torch.from_numpy(np.stack([reference["frames"], reference["frames"][::-1]]))
    torch.save({"state_dict": torch.load(flownet2_weights)["state_dict"], "hyper_parameters": {}}, "ptlflow.ckpt")
    for path in (flownet2_weights, tmp_path / "ptlflow.ckpt"):
        flow = flow_at_any_size(
            FlowNet2(Checkpoint.read(path, "FlowNet2")).to(device), torch.as_tensor(pairs).to(device)
        ).cpu()
        assert relative_error(flow[0], reference["flow"]) < 1e-3
    (tmp_path / "ptlflow.ckpt").unlink()


def test_flownet2_gives_pixels_of_the_frame_at_any_size(flownet2_weights, monkeypatch):
    network = FlowNet2(Checkpoint.read(flownet2_weights, "FlowNet2"))
    monkeypatch.setattr(network, "forward", lambda pairs: torch.full((1, 2, *pairs.shape[3:]), 8.0))
    flow = flow_at_any_size(network, torch.zeros(1, 2, 48, 112, 3))  # run at 64 x 128
    assert flow.shape == (1, 2, 48, 112)
    assert flow[0, :, 5, 5].tolist() == [7.0, 6.0]


def test_actor_features_match_a_plain_inception_with_sampled_crops(hub_models, shared, device):
    frame = np.load(shared / "reference" / "i3d.npz")["frames"][:1]
    box = np.array([0.2, 0.1, 0.6, 0.9], np.float32)
    checkpoint = Checkpoint.read(Actors().weight_files()[0], "")
    reference = timm.create_model("inception_v3").eval().requires_grad_(False)
    reference.load_state_dict(checkpoint.tensors, strict=False)
    taps = []
    for name in ("Mixed_5d", "Mixed_6e"):
        reference.get_submodule(name).register_forward_hook(lambda module, inputs, output: taps.append(output))
    reference.forward_features(torch.from_numpy(frame).movedim(-1, 1) / 127.5 - 1)
    maps = torch.cat([taps[0], F.interpolate(taps[1], (25, 25), mode="bilinear", align_corners=True)], dim=1)
    xs, ys = (box[axis] + (torch.arange(5) + 0.5) / 5 * (box[axis + 2] - box[axis]) for axis in (0, 1))
    grid = torch.stack(torch.meshgrid(xs, ys, indexing="xy"), dim=-1)[None] * 2 - 1
    expected = F.grid_sample(maps, grid, align_corners=False).mean((2, 3))

    with inference_lanes(device) as lanes:
        found = lanes.submit(ActorEncoder(checkpoint, device, torch.float32).encode, frame, box[None, None]).result()
    assert relative_error(found[0], expected) < 1e-4
