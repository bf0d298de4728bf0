"""Reading weight files as data."""

import zipfile
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from data_manifests import InputError
from pipeline.networks.layers import fold_norm
from pipeline.networks.torch_files import load_torch_file


class Checkpoint:
    """Named tensors. Asking for one that is absent, or of another shape, is the user's wrong file."""

    def __init__(self, tensors: dict[str, Tensor], description: str, meta: Any = None) -> None:
        self.tensors = tensors
        self.description = description
        self.meta = meta if isinstance(meta, dict) else {}

    @classmethod
    def read(cls, path: Path, network: str, skip_objects: bool = False) -> "Checkpoint":
        """`skip_objects` puts an empty stand-in for each class or function that the file names."""
        saved: Any
        try:
            if path.suffix == ".safetensors":
                saved = safetensors.torch.load_file(path)
            else:
                is_archive = zipfile.is_zipfile(path)
                serialization = torch.serialization
                foreign = serialization.get_unsafe_globals_in_checkpoint(path) if skip_objects and is_archive else []
                with serialization.safe_globals([(_stand_in(), name) for name in foreign]):
                    saved = load_torch_file(path)
            named = saved.get("state_dict", saved.get("model_state", saved)).items()
            tensors = {name.removeprefix("module."): value for name, value in named if torch.is_tensor(value)}
        except Exception as error:  # unpickling a foreign file can raise nearly anything
            raise InputError(
                f"{path} cannot be read as {network} weights: it is damaged, or holds more than tensors "
                f"({type(error).__name__}). Give --weights a PyTorch state dict or a .safetensors file."
            ) from error
        return cls(tensors, f"{path} does not hold {network} weights", saved.get("meta"))

    def load_into(self, module: nn.Module) -> None:
        tensors = {
            name: torch.tensor(0) if "num_batches" in name else self.take(name, *tensor.shape)
            for name, tensor in module.state_dict().items()
        }
        module.load_state_dict(tensors, assign=True)

    def take(self, name: str, *shape: int) -> Tensor:
        if name not in self.tensors:
            raise InputError(f"{self.description}: it has no tensor {name!r}. Check --weights and --model.")
        tensor = self.tensors[name]
        if shape and tensor.shape != shape:
            found = tuple(tensor.shape)
            raise InputError(f"{self.description}: {name} is {found}, not {shape}. Check --weights and --model.")
        return tensor.float()

    def weight_and_bias(self, layer: str) -> tuple[Tensor, Tensor]:
        return self.take(f"{layer}.weight"), self.take(f"{layer}.bias")

    def folded(self, conv: str, norm: str, eps: float) -> tuple[Tensor, Tensor]:
        """The weight and bias of a convolution together with the batch norm that follows it."""
        statistics = self.take(f"{norm}.running_mean"), self.take(f"{norm}.running_var")
        return fold_norm(self.take(f"{conv}.weight"), *self.weight_and_bias(norm), *statistics, eps)

    def layer_norm(self, name: str) -> nn.LayerNorm:
        weight, bias = self.weight_and_bias(name)
        layer = nn.LayerNorm(len(weight)).requires_grad_(False)
        layer.load_state_dict({"weight": weight, "bias": bias})
        return layer


def _stand_in() -> type:
    return type("StandIn", (), {"__init__": lambda *_: None, "__setstate__": lambda *_: None})
