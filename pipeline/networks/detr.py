"""DETR (Carion et al., 2020) on a ResNet-50, with the tensor names of its published transformers checkpoint.

It is the default detector, and importing transformers would take longer than a short video's frames do.
"""

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pipeline.networks.attention import attention
from pipeline.networks.checkpoints import Checkpoint
from pipeline.networks.layers import IMAGENET_MEAN, IMAGENET_STD, Conv, Linear, MaxPool, ResidualBlock
from pipeline.networks.positions import position_encoding

BACKBONE = "model.backbone.conv_encoder.model"
BLOCKS_IN_STAGES = (3, 4, 6, 3)
STEM_LAYERS = 3  # up to the first block, whose errors in int8 would move the boxes
NORM_EPS = 1e-5
WIDTH, HEADS, LAYERS = 256, 8, 6
PUBLISHED_CONFIG = {
    "model_type": "detr",
    "backbone": "resnet50",
    "dilation": False,
    "position_embedding_type": "sine",
    "activation_function": "relu",
    "d_model": WIDTH,
    "encoder_attention_heads": HEADS,
    "decoder_attention_heads": HEADS,
    "encoder_layers": LAYERS,
    "decoder_layers": LAYERS,
}
PUBLISHED_PREPROCESSOR = {
    "do_rescale": True,
    "rescale_factor": 1 / 255,
    "do_normalize": True,
    "image_mean": list(IMAGENET_MEAN),
    "image_std": list(IMAGENET_STD),
}


def has_published_settings(config: Mapping[str, Any], preprocessor: Mapping[str, Any]) -> bool:
    """Its weights and its classes may be a user's own."""
    same_shape = all(config.get(name) == value for name, value in PUBLISHED_CONFIG.items())
    same_pixels = all(preprocessor.get(name, value) == value for name, value in PUBLISHED_PREPROCESSOR.items())
    return same_shape and same_pixels and "id2label" in config


def has_published_names(checkpoint: Checkpoint) -> bool:
    names = [f"{BACKBONE}.conv1.weight", "model.encoder.layers.0.fc1.weight", "class_labels_classifier.weight"]
    return all(name in checkpoint.tensors for name in names)


class Detr(nn.Module):
    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__()
        backbone = _resnet50(checkpoint)
        self.stem = backbone[:STEM_LAYERS]
        self.stages = backbone[STEM_LAYERS:]
        self.project = Conv(*checkpoint.weight_and_bias("model.input_projection"))
        self.encoder = nn.ModuleList(EncoderLayer(checkpoint, f"model.encoder.layers.{n}") for n in range(LAYERS))
        self.decoder = Decoder(checkpoint)
        # For each decoder layer, the keys and the values of all cells.
        crossings = [f"model.decoder.layers.{n}.encoder_attn" for n in range(LAYERS)]
        self.keys = nn.ModuleList(Linear(*checkpoint.weight_and_bias(f"{name}.k_proj")) for name in crossings)
        self.values = nn.ModuleList(Linear(*checkpoint.weight_and_bias(f"{name}.v_proj")) for name in crossings)

    def exact_modules(self) -> list[nn.Module]:
        """Little of the work. With these too in bfloat16, small boxes overlap their exact places by only 0.92."""
        return [self.decoder, *(each for each in self.encoder.modules() if isinstance(each, nn.LayerNorm))]

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Normalised (frames, RGB, height, width) to what `Decoder` gives."""
        maps = self.project(self.stages(self.stem(frames)))
        cells = maps.movedim(1, -1).flatten(1, 2).float()
        places = position_encoding(maps.shape[2], maps.shape[3], WIDTH).to(cells)
        for layer in self.encoder:
            cells = layer(cells, places)
        placed = cells + places
        return self.decoder(
            [layer(placed).float() for layer in self.keys], [layer(cells).float() for layer in self.values]
        )


class EncoderLayer(nn.Module):
    def __init__(self, checkpoint: Checkpoint, name: str) -> None:
        super().__init__()
        self.among_cells = SelfAttention(checkpoint, f"{name}.self_attn")
        self.feedforward = Feedforward(checkpoint, name)

    def forward(self, cells: Tensor, places: Tensor) -> Tensor:
        return self.feedforward(self.among_cells(cells, places))


class Decoder(nn.Module):
    queries: Tensor

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__()
        self.register_buffer("queries", checkpoint.take("model.query_position_embeddings.weight"))
        self.layers = nn.ModuleList(DecoderLayer(checkpoint, f"model.decoder.layers.{n}") for n in range(LAYERS))
        self.norm = checkpoint.layer_norm("model.decoder.layernorm")
        self.classifier = Linear(*checkpoint.weight_and_bias("class_labels_classifier"))
        first, second, last = (checkpoint.weight_and_bias(f"bbox_predictor.layers.{n}") for n in range(3))
        self.to_box = nn.Sequential(Linear(*first, "relu"), Linear(*second, "relu"), Linear(*last), nn.Sigmoid())

    def forward(self, keys: list[Tensor], values: list[Tensor]) -> tuple[Tensor, Tensor]:
        """For each frame and query, each class's probability, and a box as x1, y1, x2, y2 in 0..1."""
        objects = self.queries.new_zeros(len(keys[0]), *self.queries.shape)
        for layer, own_keys, own_values in zip(self.layers, keys, values, strict=True):
            objects = layer(objects, self.queries, own_keys, own_values)
        objects = self.norm(objects)
        probabilities = F.softmax(self.classifier(objects), dim=-1)[..., :-1]  # the last class is "nothing"
        centres, sizes = self.to_box(objects).chunk(2, dim=-1)
        return probabilities, torch.cat([centres - sizes / 2, centres + sizes / 2], dim=-1)


class DecoderLayer(nn.Module):
    def __init__(self, checkpoint: Checkpoint, name: str) -> None:
        super().__init__()
        self.among_objects = SelfAttention(checkpoint, f"{name}.self_attn")
        self.over_cells = Attention(checkpoint, f"{name}.encoder_attn")
        self.feedforward = Feedforward(checkpoint, name)

    def forward(self, objects: Tensor, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        objects = self.among_objects(objects, queries)
        return self.feedforward(self.over_cells.attend(objects, objects + queries, keys, values))


class Attention(nn.Module):
    def __init__(self, checkpoint: Checkpoint, name: str) -> None:
        super().__init__()
        weight, bias = checkpoint.weight_and_bias(f"{name}.q_proj")
        scale = (WIDTH // HEADS) ** -0.5
        self.query = Linear(weight * scale, bias * scale)
        self.out = Linear(*checkpoint.weight_and_bias(f"{name}.out_proj"))
        self.norm = checkpoint.layer_norm(f"{name}_layer_norm")

    def attend(self, tokens: Tensor, placed: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """All are (frames, tokens, width). `placed` are the tokens with their positions added."""
        q, k, v = (each.unflatten(-1, (HEADS, -1)).transpose(1, 2) for each in (self.query(placed), keys, values))
        return self.norm(tokens + self.out(attention(q, k, v).transpose(1, 2).flatten(2)))


class SelfAttention(Attention):
    def __init__(self, checkpoint: Checkpoint, name: str) -> None:
        super().__init__(checkpoint, name)
        self.key = Linear(checkpoint.take(f"{name}.k_proj.weight"), None)
        self.value = Linear(*checkpoint.weight_and_bias(f"{name}.v_proj"))

    def forward(self, tokens: Tensor, places: Tensor) -> Tensor:
        placed = tokens + places
        # What all keys share cancels in the softmax. Without it the scores are smaller, and 16 bits hold them better.
        keys = self.key(placed - placed.mean(1, keepdim=True))
        return self.attend(tokens, placed, keys, self.value(tokens))


class Feedforward(nn.Module):
    def __init__(self, checkpoint: Checkpoint, name: str) -> None:
        super().__init__()
        self.widen = Linear(*checkpoint.weight_and_bias(f"{name}.fc1"), "relu")
        self.narrow = Linear(*checkpoint.weight_and_bias(f"{name}.fc2"))
        self.norm = checkpoint.layer_norm(f"{name}.final_layer_norm")

    def forward(self, tokens: Tensor) -> Tensor:
        return self.norm(tokens + self.narrow(self.widen(tokens)))


def _resnet50(checkpoint: Checkpoint) -> nn.Sequential:
    def conv(name: str, norm: str, stride: int = 1) -> Conv:
        return Conv(*checkpoint.folded(f"{BACKBONE}.{name}", f"{BACKBONE}.{norm}", NORM_EPS), stride)

    stem = conv("conv1", "bn1", stride=2)
    stem.activation = "relu"
    layers: list[nn.Module] = [stem, MaxPool((3, 3), (2, 2), padding=1)]
    for stage, blocks in enumerate(BLOCKS_IN_STAGES, start=1):
        for block in range(blocks):
            name = f"layer{stage}.{block}"
            stride = 2 if stage > 1 and block == 0 else 1
            convs = [conv(f"{name}.conv{n}", f"{name}.bn{n}", stride if n == 2 else 1) for n in (1, 2, 3)]
            shortcut = conv(f"{name}.downsample.0", f"{name}.downsample.1", stride) if block == 0 else None
            layers.append(ResidualBlock(convs, shortcut))
    return nn.Sequential(*layers)
