"""Where a Hugging Face model's files are, found without importing torch."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from embedgeom.encoders.corpus import visible_files
from embedgeom.encoders.encoder import hash_files
from embedgeom.schemas.errors import InputError
from embedgeom.storage.files import reading
from embedgeom.storage.urls import locate


@dataclass(frozen=True)
class Checkpoint:
    name: str
    """A model on the Hub, or a folder's absolute path."""
    commit: str | None
    """What the revision named at the start, so that every worker loads the same weights."""
    trust_remote_code: bool

    @classmethod
    def find(cls, name: str, revision: Any, trust_remote_code: bool) -> Self:
        folder = Path(name).expanduser()
        if folder.is_dir():
            if revision is not None:
                raise InputError(
                    f"{folder} is a folder, which has no revisions. Remove `revision`."
                )
            return cls(str(folder.absolute()), None, trust_remote_code)
        file = _download(name, "config.json", revision) or _download(name, "modules.json", revision)
        if file is None:
            raise _not_served(name, revision, "No config.json was found.")
        return cls(name, file.parent.name, trust_remote_code)  # The cache has snapshots/COMMIT/.

    @property
    def loading(self) -> dict[str, Any]:
        """The keywords of `from_pretrained`."""
        return {"revision": self.commit, "trust_remote_code": self.trust_remote_code}

    def read(self, name: str) -> Any:
        """One of its JSON files, or None."""
        file = _download(self.name, name, self.commit) if self.commit else Path(self.name, name)
        if file is None or not file.exists():
            return None
        with reading(file):
            return json.loads(file.read_bytes())

    def identity(self) -> dict[str, str]:
        if self.commit is not None:
            return {"checkpoint": self.name, "revision": self.commit}
        folder = Path(self.name)
        beside = (path for path in folder.iterdir() if path.is_file())
        below = (folder / name for name in visible_files(*locate(folder)))
        return {"checkpoint": folder.name, "revision": hash_files(sorted({*beside, *below}))}


def _download(model: str, name: str, revision: str | None) -> Path | None:
    """None if the model has no such file. A failed request must not pass for that."""
    from huggingface_hub import constants, errors, hf_hub_download, try_to_load_from_cache

    try:
        return Path(hf_hub_download(model, name, revision=revision))
    except errors.RemoteEntryNotFoundError:
        return None
    except (OSError, ValueError) as error:
        cause = str(error).splitlines()[0]
        if isinstance(error, errors.LocalEntryNotFoundError):
            # A mirror answers 404 without the Hub's header that says what is missing.
            if getattr(getattr(error.__cause__, "response", None), "status_code", None) == 404:
                return None
            is_known_absent = try_to_load_from_cache(model, name, revision=revision) is not None
            if constants.HF_HUB_OFFLINE or is_known_absent:
                return None
            cause = "To work from the files already downloaded, set HF_HUB_OFFLINE=1."
        raise _not_served(model, revision, cause) from None


def _not_served(model: str, revision: str | None, cause: str) -> InputError:
    return InputError(
        f"{model} (revision {revision or 'main'}) is neither a folder nor a model that "
        f"Hugging Face serves here. Check the name, the revision and your access. {cause}"
    )
