"""Weight files: the user's own, or a pinned download. There is no other fallback."""

import hashlib
import http.client
import logging
import os
import shutil
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from cache.files import atomic_path
from data_manifests import InputError

log = logging.getLogger("groupact")
TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class UrlWeights:
    url: str
    sha256: str  # or its start, where the publisher states no more
    terms: str = ""  # said once, when the file is downloaded

    def fetch(self, option: str = "--weights FILE") -> Path:
        folder = Path(os.environ.get("GROUPACT_WEIGHTS") or Path.home() / ".cache" / "groupact")
        path = folder / self.url.rpartition("/")[2]
        if path.exists():
            return path
        log.info(f"Downloading {self.url}\n{self.terms}".strip())
        try:
            with atomic_path(path) as temporary, temporary.open("wb+") as file:
                with urllib.request.urlopen(self.url, timeout=TIMEOUT_SECONDS) as response:
                    shutil.copyfileobj(response, file)
                file.seek(0)
                if not hashlib.file_digest(file, "sha256").hexdigest().startswith(self.sha256):
                    raise OSError("the file that arrived has the wrong checksum")
        except (OSError, http.client.HTTPException) as error:
            raise _download_failed(self.url, error, option) from error
        return path


@dataclass(frozen=True)
class HubWeights:
    """A file on the Hugging Face hub. The hub's client checks it against the repository's own record."""

    repo: str
    revision: str = "main"
    file: str = "model.safetensors"

    def fetch(self, option: str = "--weights FILE") -> Path:
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        try:
            cached = try_to_load_from_cache(self.repo, self.file, revision=self.revision)
            if isinstance(cached, str):
                return Path(cached)
            log.info(f"Downloading {self.file} of {self.repo} from the Hugging Face hub")
            return Path(hf_hub_download(self.repo, self.file, revision=self.revision))
        except Exception as error:  # the client's errors share no base class with its HTTP library's
            url = f"https://huggingface.co/{self.repo}/resolve/{self.revision}/{self.file}"
            raise _download_failed(url, error, option) from error


def own_file(path: str) -> Path:
    file = Path(path).expanduser()
    if not file.is_file():
        raise InputError(f"The weight file {file} does not exist. Check the path given to --weights.")
    return file


def _download_failed(url: str, error: Exception, option: str) -> InputError:
    reason = (str(error).strip() or type(error).__name__).splitlines()[0]
    return InputError(
        f"Could not download the weights from\n  {url}\n  ({reason})\n"
        f"Fetch them where there is a network, and pass them with {option}."
    )
