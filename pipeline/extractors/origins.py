"""Whether features come from published weights, or from some that may have been tuned on the user's own videos."""

from pathlib import PureWindowsPath

from cache.recipe import Origin
from pipeline.extractors import Extractor
from pipeline.extractors.catalogue import models


def origin_of(extractor: Extractor, checksum: str | None) -> Origin:
    """A local copy of a published file is known by its checksum."""
    if checksum is None:
        return "pretrained"
    is_local = bool(PureWindowsPath(extractor.local_weights or "").root)  # this class reads any system's paths
    if not is_local and not extractor.is_plugin():
        return "pretrained"
    published = tuple(each.weights.sha256 for each in models() if each.weights and each.weights.sha256)
    return "pretrained" if checksum.startswith(published) else "unknown"
