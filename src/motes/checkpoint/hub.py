"""Models in Hugging Face repositories.

A repository is named with a prefix, `hf://owner/name`. A bare `owner/name` could be a mistyped folder, whose name must
not reach the network, and under which a stranger could publish a model.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, Self

from motes.utils.errors import MotesError

# One slash is enough, since that is what a Path leaves of two.
_PREFIX = re.compile(r"hf:/{0,2}|https?://?(?:www\.)?(?:huggingface|hf)\.co/", re.IGNORECASE)
_WORD = r"\w(?:[\w.-]*\w)?"
_NAME = re.compile(rf"({_WORD}/{_WORD})(?:(?:@|/tree/)({_WORD}(?:/{_WORD})*))?/?", re.ASCII)
_FILE_SUFFIXES = (".safetensors", ".onnx", ".xml", ".pt", ".pth")


class Repository(NamedTuple):
    """`name` is owner/name, and `revision` a branch, a tag or a commit."""

    name: str
    revision: str | None = None

    def __str__(self) -> str:
        return f"hf://{self.name}" + (f"@{self.revision}" if self.revision else "")

    @classmethod
    def parse(cls, text: str) -> Self:
        """From `owner/name[@revision]`, with or without the prefix, or from the address of the repository's page."""
        prefix = _PREFIX.match(text)
        if not (parts := _NAME.fullmatch(text, prefix.end() if prefix else 0)):
            raise MotesError(f"{text} is not a repository: write hf://owner/name, or hf://owner/name@revision")
        return cls(*parts.groups())

    def download(self, file: str) -> Path:
        """One file, in the hub's cache, which also serves it when the hub is out of reach."""
        from huggingface_hub import hf_hub_download

        with self.explaining_errors(file):
            return Path(hf_hub_download(self.name, file, revision=self.revision, library_name="motes"))

    @contextmanager
    def explaining_errors(self, file: str) -> Iterator[None]:
        """Turn the client's errors, which run to many lines, into one."""
        from huggingface_hub import errors

        causes: dict[type, str] = {
            errors.GatedRepoError: "it is gated: ask for access on its page, and log in with `hf auth login`",
            errors.RepositoryNotFoundError: "no such repository, or you lack access: log in with `hf auth login`",
            errors.RevisionNotFoundError: "no such branch, tag or commit",
            errors.LocalEntryNotFoundError: "the hub is out of reach, and the model is not in the cache",
            errors.EntryNotFoundError: f"it holds no {file}",
        }
        try:
            yield
        except MotesError:
            raise
        except Exception as error:  # The client passes on the errors of its own libraries, which share no base.
            cause = next((text for kind, text in causes.items() if isinstance(error, kind)), None)
            if not cause and isinstance(error, errors.HfHubHTTPError):
                status = error.response.status_code
                cause = f"the hub answered {status} ({error.server_message or error.response.reason_phrase})"
                cause += ": log in with `hf auth login`, with a token that allows this" * (status in (401, 403))
            raise MotesError(f"{self}: {' '.join((cause or f'the transfer failed ({error})').split())}") from error


def names_repository(path: Path) -> bool:
    return bool(_PREFIX.match(path.as_posix()))


def lacks_prefix(path: Path) -> bool:
    """Whether a path, of which not even the first folder exists, would name a repository if it had the prefix."""
    plausible = _NAME.fullmatch(path.as_posix()) and path.suffix.lower() not in _FILE_SUFFIXES
    return bool(plausible) and not Path(path.parts[0]).exists()
