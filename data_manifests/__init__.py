"""What the videos are: the manifest, its checks and its splits."""

from data_manifests.errors import InputError
from data_manifests.manifest import DEFAULT_MANIFEST, Manifest, Row, read_manifest

__all__ = ["DEFAULT_MANIFEST", "InputError", "Manifest", "Row", "read_manifest"]
