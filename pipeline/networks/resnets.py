"""timm's ResNets with each ReLU and each sum done by the convolution before it. Their norms must be folded first."""

from timm.models.resnet import BasicBlock, Bottleneck
from torch import nn

from pipeline.networks.layers import Conv, MaxPool, ResidualBlock


def fuse_resnets(network: nn.Module) -> None:
    """Anything that is not of the plain kind is left as it is."""
    for name, block in list(network.named_modules()):
        if type(block) in (BasicBlock, Bottleneck):
            parts = [each for own, each in block.named_children() if own != "downsample"]
            convs = [each for each in parts if isinstance(each, Conv)]
            if all(type(each) in (Conv, nn.Identity, nn.ReLU) for each in parts):
                network.set_submodule(name, ResidualBlock(convs, getattr(block, "downsample", None)))
    _fuse_stems(network)


def _fuse_stems(network: nn.Module) -> None:
    leaves = {name: each for name, each in network.named_modules() if not list(each.children())}
    names = list(leaves)
    modules = list(leaves.values())
    for place, stem in enumerate(modules):
        following = modules[place + 1 : place + 4]
        if isinstance(stem, Conv) and list(map(type, following)) == [nn.Identity, nn.ReLU, nn.MaxPool2d]:
            pool = following[-1]
            if (pool.kernel_size, pool.stride, pool.padding, pool.ceil_mode) == (3, 2, 1, False):
                stem.activation = "relu"
                network.set_submodule(names[place + 2], nn.Identity())
                network.set_submodule(names[place + 3], MaxPool((3, 3), (2, 2), padding=1))
