"""Each network against a reference."""

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
import torchvision

from data_manifests import InputError
from pipeline.extractors import Actors, Swin
from pipeline.hardware.devices import inference_threads
from pipeline.networks import i3d, swin
from pipeline.networks.actor_encoder import ActorEncoder, roi_align
from pipeline.networks.attention import attention
from pipeline.networks.backbones import ImageBackbone
from pipeline.networks.checkpoints import Checkpoint
from pipeline.networks.flownet2 import FlowNet2
from pipeline.networks.layers import MaxPool, Normalise, flow_at_any_size
from pipeline.networks.precision import Formats
from pipeline.networks.raft import Raft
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
        monkeypatch.setattr("pipeline.networks.onednn.serves", lambda x: False)


def infer(network, inputs, device):
    with inference_threads(device) as threads:
        return threads.submit(network.to(device), inputs.to(device)).result().cpu()


def infer_flow(network, pairs, device):
    with inference_threads(device) as threads:
        return threads.submit(flow_at_any_size, network.to(device), pairs.to(device)).result().cpu()


def i3d_features(path, frames, device, dtype=torch.float32):
    network = i3d.InceptionI3D(Checkpoint.read(path, "I3D")).to(dtype)
    return infer(network, Normalise([0.5] * 3, [0.5] * 3, device, dtype)(frames[None]), device)[0]


@pytest.mark.parametrize("biased", [False, True])
def test_attention_in_chunks_follows_its_formula(biased):
    q, k, v = torch.randn(3, 2, 3, 900, 8, generator=torch.Generator().manual_seed(0)).bfloat16()
    bias = q[0] @ v[0].mT / 4 if biased else None
    expected = (q.float() @ k.float().mT + (bias if biased else 0)).softmax(-1) @ v.float()
    assert relative_error(attention(q, k, v, bias).float(), expected) < 0.03


@pytest.mark.parametrize("shift", [-120, -55, 55, 120])
def test_attention_takes_scores_whose_powers_would_overflow_or_vanish(shift):
    q, k, v = torch.randn(3, 2, 3, 50, 8, generator=torch.Generator().manual_seed(0))
    bias = torch.zeros(3, 50, 50)
    bias[1, 7] = shift
    assert relative_error(attention(q, k, v, bias), (q @ k.mT).softmax(-1) @ v) < 1e-4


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
        i3d.InceptionI3D(Checkpoint(tensors, ""))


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
        flow = infer_flow(FlowNet2(Checkpoint.read(path, "FlowNet2")), pairs, device)
        assert relative_error(flow[0], reference["flow"]) < 1e-3
    (tmp_path / "ptlflow.ckpt").unlink()


def test_mmflow_weights_are_run_with_its_four_conventions(shared, flownet2_weights, device):
    """NVIDIA's weights are rewritten so that, under mmflow's conventions, they must give the reference's flow."""
    reference, tensors = np.load(shared / "reference" / "flownet2.npz"), torch.load(flownet2_weights)["state_dict"]
    readers = {"flownetc.conv1": 1, "flownets_1.conv1": 3, "flownets_2.conv1": 3, "flownets_d.conv0": 2}
    for layer, images in (readers | {"flownetfusion.conv0": 1}).items():
        colours = tensors[f"{layer}.0.weight"][:, : 3 * images]
        colours.copy_(colours.unflatten(1, (images, 3)).flip(2).flatten(1, 2))
    tensors["flownetc.conv3_1.0.weight"][:, 32:] /= 256
    for part in ("weight", "bias"):
        tensors[f"flownets_d.predict_flow2.{part}"] /= 400
    lines = (shared / "reference" / "flownet2-keys-mmflow.tsv").read_text().splitlines()[1:]
    network = FlowNet2(Checkpoint({theirs: tensors[ours] for theirs, ours, _ in map(str.split, lines)}, ""))

    pair = torch.from_numpy(reference["frames"][None]).float()
    flows = infer_flow(network, torch.cat([pair - pair.mean((1, 2, 3)), pair]), device)
    assert relative_error(flows[0], reference["flow"]) < 1e-3 < 1e-2 < relative_error(flows[1], reference["flow"])


@pytest.mark.parametrize("size", ["large", "small"])
def test_raft_matches_torchvision_on_seeded_weights(size, device, monkeypatch):
    def with_cudnns_limit(images, *others, **named):
        assert len(images) <= 100
        return grid_sample(images, *others, **named)

    grid_sample = F.grid_sample
    torch.manual_seed(0)
    reference = with_seeded_norms(getattr(torchvision.models.optical_flow, f"raft_{size}")())
    reference.update_block.flow_head.conv2.weight *= 0.1  # steps of a pixel or so, as trained weights take
    pairs = F.interpolate(torch.rand(2, 3, 16, 20) * 255, (128, 160), mode="bilinear")
    expected = reference(*(pairs[:, None] / 127.5 - 1))[-1]
    network = Raft(Checkpoint(reference.state_dict(), ""), size == "small")
    monkeypatch.setattr("pipeline.networks.raft.LARGEST_LOOKUP", 100)  # of the 320 cells
    monkeypatch.setattr(F, "grid_sample", with_cudnns_limit)
    assert relative_error(infer_flow(network, pairs.movedim(1, -1)[None], device), expected) < 1e-3
    with pytest.raises(InputError):
        Raft(Checkpoint(reference.state_dict(), ""), size != "small")


def with_seeded_norms(network):
    for module in network.eval().requires_grad_(False).modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            for tensor in (module.weight, module.running_var):
                tensor.uniform_(0.7, 1.3)
            for tensor in (module.bias, module.running_mean):
                tensor.normal_(0, 0.1)
    return network


@pytest.mark.parametrize(
    ("name", "stage", "index"),
    [
        ("resnet18", "last", -1),
        ("resnet18", "layer3", -2),
        ("resnet26d", "last", -1),
        ("inception_v3", "Mixed_6e", -2),
        ("test_efficientnet", "last", -1),
        ("test_convnext", "last", -1),
        ("test_vit", "last", -1),
        ("swin_tiny_patch4_window7_224", "last", -1),
    ],
)
def test_a_backbone_gives_the_maps_that_timm_does(name, stage, index, device, tmp_path):
    torch.manual_seed(0)
    path, frames = tmp_path / "weights.pth", torch.randn(2, 3, 96, 160)
    torch.save(with_seeded_norms(timm.create_model(name)).state_dict(), path)
    sized = {"img_size": (96, 160)} if name in ("test_vit", "swin_tiny_patch4_window7_224") else {}
    reference = timm.create_model(name, True, pretrained_cfg_overlay={"file": path}, features_only=True, **sized)
    expected = reference.eval().requires_grad_(False)(frames)[index]
    network = ImageBackbone(name, (96, 160), path).frozen(stage, device, Formats())
    with inference_threads(device) as threads:
        found = threads.submit(network, frames.to(device)).result().cpu()
    assert relative_error(found, expected.movedim(-1, 1) if "swin" in name else expected) < 1e-4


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

    with inference_threads(device) as threads:
        found = threads.submit(ActorEncoder(checkpoint, device, Formats()).encode, frame, box[None, None]).result()
    assert relative_error(found[0], expected) < 1e-4


def test_crops_are_those_of_torchvision_up_to_the_edges(device):
    random = torch.Generator().manual_seed(0)
    maps = torch.randn(2, 6, 9, 13, generator=random)
    boxes = torch.rand(2, 4, 2, 2, generator=random).sort(dim=2).values.flatten(2)
    boxes[:, :2] = torch.tensor([[0, 0, 1, 1], [0.97, 0, 1, 0.02]])
    cells = list(boxes * torch.tensor([13, 9, 13, 9]))
    expected = torchvision.ops.roi_align(maps, cells, 5, sampling_ratio=1, aligned=True)
    assert relative_error(roi_align(maps.to(device), boxes.to(device)).flatten(0, 1).cpu(), expected) < 1e-5


@pytest.mark.parametrize("padding", [0, 1])
@pytest.mark.parametrize("size", [(7, 8), (3, 4)])
def test_pooling_with_stated_padding_is_that_of_torch(padding, size):
    maps = torch.rand(2, 3, *size, generator=torch.Generator().manual_seed(0))
    assert torch.equal(MaxPool((3, 3), (2, 2), padding)(maps), F.max_pool2d(maps, 3, 2, padding))
