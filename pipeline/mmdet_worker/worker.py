"""Run by the mmdet environment's Python 3.10, which has none of our packages: python worker.py CONFIG

Requests and replies are .npz archives, each after its length. They hold arrays only.
"""

import io
import json
import os
import sys
from pathlib import Path
from typing import IO, Any

import numpy as np


def send(pipe: IO[bytes], arrays: dict[str, Any]) -> None:
    archive = io.BytesIO()
    np.savez(archive, **arrays)
    pipe.write(archive.tell().to_bytes(8, "big"))
    pipe.write(archive.getbuffer())
    pipe.flush()


def receive(pipe: IO[bytes]) -> dict[str, np.ndarray]:
    size = int.from_bytes(pipe.read(8), "big")
    data = pipe.read(size)
    if not size or len(data) < size:
        raise EOFError
    return dict(np.load(io.BytesIO(data)))


class Server:
    def __init__(self, name: str) -> None:
        """`name` is a config file, or the name of one that comes with mmdet."""
        import mmdet
        from mmengine import Config

        shipped = [
            each for each in Path(mmdet.__file__).parent.glob(".mim/configs/*/*.py") if name in (each.stem, each.name)
        ]
        if not Path(name).is_absolute() and not shipped:
            raise ValueError(f"{name} is neither a file nor a config that comes with mmdet")
        self.config = Config.fromfile(shipped[0] if shipped else name)
        self.version = mmdet.__version__

    def describe(self) -> dict[str, Any]:
        config = self.config.to_dict()
        steps = self._data_set(config).get("pipeline")
        return {"json": json.dumps({"model": config["model"], "steps": steps, "mmdet": self.version}, default=str)}

    def load(self, device: np.ndarray, classes: np.ndarray, **tensors: np.ndarray) -> dict[str, Any]:
        import torch
        from mmdet.apis import init_detector

        self.model = init_detector(self.config, None, device=str(device))
        absent = self.model.load_state_dict(
            {name: torch.from_numpy(each) for name, each in tensors.items()}, False
        ).missing_keys
        if absent:
            raise ValueError(f"the weights lack {absent[0]} and {len(absent) - 1} other tensors of this config")
        stated = self._data_set(self.config.to_dict()).get("metainfo", {}).get("classes")
        return {"classes": classes if len(classes) else np.atleast_1d(stated or self.model.dataset_meta["classes"])}

    def detect(self, frame: np.ndarray) -> dict[str, Any]:
        from mmdet.apis import inference_detector

        found = inference_detector(self.model, np.ascontiguousarray(frame[..., ::-1])).pred_instances  # it takes BGR
        return {name: getattr(found, name).cpu().numpy() for name in ("bboxes", "scores", "labels")}

    @staticmethod
    def _data_set(config: dict[str, Any]) -> dict[str, Any]:
        return config["test_dataloader"]["dataset"]


def main() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever mmdet prints is no reply
    server = None
    while True:
        try:
            arrays = receive(sys.stdin.buffer)
        except EOFError:
            return
        try:
            server = server or Server(sys.argv[1])
            reply = getattr(server, str(arrays.pop("request")))(**arrays)
        except Exception as error:
            reply = {"error": f"{type(error).__name__}: {error}"}
        send(replies, reply)


if __name__ == "__main__":
    main()
