"""Words as a direction among the features of a model that has a text side."""

import numpy as np
import torch
import torch.nn.functional as F
import transformers

from cache.store import FeatureSet
from cache.view import CacheView
from data_manifests import InputError
from pipeline.extractors import Clips
from pipeline.networks.saved_models import load_saved_model
from pipeline.stages import restore_stage

PHRASINGS = ("{}", "a photo of people {}")
# What any words about people share is taken out, since it would rank the same moments first for every query.
ANY_ACTIVITY = ("standing", "walking", "running", "sitting", "talking", "playing", "working", "moving")


def vector_of_words(view: CacheView, features: FeatureSet, text: str) -> np.ndarray:
    stage = restore_stage(features)
    stage.check_current(view)  # the text side must be that of the cached features' weights
    assert isinstance(stage.extractor, Clips)
    name = stage.extractor.name
    folder = stage.extractor.weight_files()[-1].parent
    model = load_saved_model(folder, name, "AutoModel")[0].eval()
    if not hasattr(model, "get_text_features"):
        raise InputError(f"{name} knows no words. Leave out --backbone, or search it with --like ID@TIME.")

    sentences = [phrasing.format(each.lower()) for each in (text, *ANY_ACTIVITY) for phrasing in PHRASINGS]
    padding = "max_length" if "siglip" in model.config.model_type else "longest"  # as each was trained
    length = model.config.text_config.max_position_embeddings
    tokenizer = _tokenizer(name, folder.name, is_folder=str(folder) == name)
    tokens = tokenizer(sentences, padding=padding, truncation=True, max_length=length, return_tensors="pt")
    with torch.no_grad():
        vectors = F.normalize(model.get_text_features(**tokens).pooler_output, dim=1)
    return (vectors[: len(PHRASINGS)].mean(dim=0) - vectors[len(PHRASINGS) :].mean(dim=0)).numpy()


def _tokenizer(name: str, commit: str, is_folder: bool) -> "transformers.PreTrainedTokenizerBase":
    revision = None if is_folder else commit
    try:
        return transformers.AutoTokenizer.from_pretrained(
            name if is_folder else name.partition("@")[0], revision=revision, trust_remote_code=False
        )
    except (OSError, ValueError) as error:
        raise InputError(f"The tokenizer of {name} cannot be loaded: {str(error).splitlines()[0]}") from None
