"""What the videos are: the manifest, its checks and its splits."""

from data_manifests.errors import InputError
from data_manifests.manifest import Manifest, Row, read_manifest

__all__ = ["InputError", "Manifest", "Row", "read_manifest"]
