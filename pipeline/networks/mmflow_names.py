"""The names that mmflow gives FlowNet2's tensors, translated to NVIDIA's."""

import re

from pipeline.networks.checkpoints import Checkpoint

NETWORKS = {
    "flownetCSS.flownetC": "flownetc",
    "flownetCSS.flownetS1": "flownets_1",
    "flownetCSS.flownetS2": "flownets_2",
    "flownetSD": "flownets_d",
    "flownet_fusion": "flownetfusion",
}
NAME = re.compile(rf"({'|'.join(map(re.escape, NETWORKS))})\.(.+)\.(weight|bias)")


def is_mmflow(checkpoint: Checkpoint) -> bool:
    return any(map(NAME.fullmatch, checkpoint.tensors))


def with_nvidia_names(checkpoint: Checkpoint) -> Checkpoint:
    tensors = {}
    for name, tensor in checkpoint.tensors.items():
        if match := NAME.fullmatch(name):
            network = NETWORKS[match[1]]
            tensors[f"{network}.{_layer(network, match[2])}.{match[3]}"] = tensor
    return Checkpoint(tensors, checkpoint.description)


def _layer(network: str, path: str) -> str:
    fusion = network == "flownetfusion"  # its levels are numbered one higher than NVIDIA's
    if match := re.fullmatch(r"(corr_)?encoder\.layers\.(\d)\.layers\.(\d)\.conv", path):
        level = int(match[2])
        if match[1]:
            level += 3
        elif not fusion:
            level += 1
        return f"conv{level}{'_1' if match[3] == '1' or (match[1] and level == 3) else ''}.0"
    if match := re.fullmatch(r"decoder\.decoders\.level(\d)\.(.+)", path):
        level = int(match[1]) - fusion
        return {
            "deconv_out.deconvs.0": f"deconv{level - 1}.0",
            "upsample_pred.deconvs.0": f"upsampled_flow{level}_to_{level - 1}",
            "pred_out.0": f"inter_conv{level}.0",
        }.get(match[2], f"predict_flow{level}")
    return {"encoder.plugin_layer.conv": "conv0.0", "corr_encoder.conv_redir.conv": "conv_redir.0"}.get(path, path)
