"""Weight files: the user's own, or a pinned download. There is no other fallback."""

import hashlib
import json
import logging
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cache.files import atomic_path
from data_manifests import InputError

log = logging.getLogger("groupact")
TIMEOUT_SECONDS = 30
CONFIG_FILE = "config.json"
PREPROCESSOR_FILES = ("preprocessor_config.json", "video_preprocessor_config.json")  # of a transformers model


class NotOnHub(InputError):
    """The hub answered, and has no such model or file."""


@dataclass(frozen=True)
class UrlWeights:
    url: str
    sha256: str = ""  # or its start, where the publisher states no more; empty where it states none

    def downloaded(self) -> Path | None:
        return self._path if self._path.exists() else None

    @property
    def _path(self) -> Path:
        folder = Path(os.environ.get("GROUPACT_WEIGHTS") or Path.home() / ".cache" / "groupact")
        return folder / self.url.rpartition("/")[2]

    def fetch(self, option: str = "--weights FILE") -> Path:
        if (path := self._path).exists():
            return path
        import http.client  # these two would slow every command's start
        import urllib.request

        log.info(f"Downloading {self.url}")
        try:
            with atomic_path(path) as temporary, urllib.request.urlopen(self.url, timeout=TIMEOUT_SECONDS) as response:
                with temporary.open("wb") as file:
                    shutil.copyfileobj(response, file)
                if response.length:  # what is left of the promised bytes
                    raise OSError("the download was cut short")
                _verify(temporary, self.sha256)
        except (OSError, http.client.HTTPException) as error:
            raise _download_failed(self.url, error, option) from error
        return path


@dataclass(frozen=True)
class HubWeights:
    """A file on the Hugging Face hub, kept in the hub client's own cache."""

    repo: str
    revision: str = "main"
    sha256: str = ""  # empty where it is not known
    file: str = "model.safetensors"

    @property
    def url(self) -> str:
        return f"https://huggingface.co/{self.repo}/resolve/{self.revision}/{self.file}"

    def downloaded(self) -> Path | None:
        from huggingface_hub import try_to_load_from_cache

        cached = try_to_load_from_cache(self.repo, self.file, revision=self.revision)
        return Path(cached) if isinstance(cached, str) else None

    def fetch(self, option: str = "--weights FILE") -> Path:
        try:
            if cached := self.downloaded():
                return cached
            from huggingface_hub import hf_hub_download

            log.info(f"Downloading {self.file} of {self.repo} from the Hugging Face hub")
            path = Path(hf_hub_download(self.repo, self.file, revision=self.revision))
            _verify(path, self.sha256)
            return path
        except Exception as error:  # the client's errors share no base class with its HTTP library's
            from huggingface_hub import errors

            if isinstance(error, errors.RemoteEntryNotFoundError):
                raise NotOnHub(f"{self.repo} has no file {self.file}. Check the model, or use {option}.") from error
            if isinstance(error, errors.RepositoryNotFoundError | errors.RevisionNotFoundError):
                raise NotOnHub(
                    f"The Hugging Face hub has no {self.repo} at {self.revision}, or shows it only after "
                    f"`hf auth login`. Check the name, or use {option}."
                ) from error
            raise _download_failed(self.url, error, option) from error


def saved_model(model: str, option: str, pinned: HubWeights | None = None) -> list[Path]:
    """A transformers model's configuration, preprocessor and weights: from a folder, or REPO[@REVISION] on the hub."""
    if Path(model).is_absolute():
        preprocessor = next((name for name in PREPROCESSOR_FILES if Path(model, name).is_file()), PREPROCESSOR_FILES[0])
        files = [Path(model, name) for name in (CONFIG_FILE, preprocessor, HubWeights.file)]
        if absent := [file.name for file in files if not file.is_file()]:
            raise InputError(f"{model} is not a saved transformers model: it lacks {', '.join(absent)}.")
        return files
    repo, _, revision = model.partition("@")
    weights = (pinned if pinned and model == pinned.repo else HubWeights(repo, revision or "main")).fetch(option)
    commit = weights.parent.name  # all three files come from one commit, even if the branch moves
    config = HubWeights(repo, commit, file=CONFIG_FILE).fetch(option)
    return [config, _hub_preprocessor(repo, commit, option), weights]


def _hub_preprocessor(repo: str, commit: str, option: str) -> Path:
    candidates = [HubWeights(repo, commit, file=name) for name in PREPROCESSOR_FILES]
    for candidate in candidates:  # so that no network is needed once it is here
        if cached := candidate.downloaded():
            return cached
    failures = []
    for candidate in candidates:
        try:
            return candidate.fetch(option)
        except NotOnHub:
            pass
        except InputError as error:  # a mirror's answer for an absent file can look like a failure
            failures.append(error)
    if failures:
        raise failures[0]
    raise NotOnHub(f"{repo} has no {' or '.join(PREPROCESSOR_FILES)}, so it does not say how to prepare its frames.")


def read_settings(path: Path) -> dict[str, Any]:
    """A saved model's configuration or preprocessor."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError) as error:
        raise InputError(f"{path} does not hold a model's settings: {error}") from error


def own_file(path: str) -> Path:
    file = Path(path).expanduser()
    if not file.is_file():
        raise InputError(f"The weight file {file} does not exist. Check the path given to --weights.")
    return file


def _verify(path: Path, sha256: str) -> None:
    with path.open("rb") as file:
        intact = hashlib.file_digest(file, "sha256").hexdigest().startswith(sha256)
    if not intact:
        path.resolve().unlink()
        path.unlink(missing_ok=True)  # the hub's files are links
        raise OSError("the file that arrived has the wrong checksum")


def _download_failed(url: str, error: Exception, option: str) -> InputError:
    reason = (str(error).strip() or type(error).__name__).splitlines()[0]
    return InputError(
        f"Could not download the weights from\n  {url}\n  ({reason})\n"
        f"Fetch them where there is a network, and pass them with {option}."
    )
