"""Models in Hugging Face repositories.

A repository is named with a prefix, `hf://owner/name`. A bare `owner/name` could be a mistyped folder, whose name must
not reach the network, and under which a stranger could publish a model.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple, Self
from urllib.parse import quote

from motes.utils.errors import MotesError

# One slash is enough, since that is what a Path leaves of two.
_PREFIX = re.compile(r"hf:/{0,2}|https?://?(?:www\.)?(?:huggingface|hf)\.co/", re.IGNORECASE)
_WORD = r"\w(?:[\w.-]*\w)?"
_NAME = re.compile(rf"{_WORD}/{_WORD}(?:@{_WORD})?", re.ASCII)
_FILE_SUFFIXES = (".safetensors", ".onnx", ".xml", ".pt", ".pth")


class Repository(NamedTuple):
    """`name` is owner/name, `revision` a branch, a tag or a commit, and `path` a file or folder inside."""

    name: str
    revision: str | None = None
    path: str = ""

    def __str__(self) -> str:
        revision = f"@{quote(self.revision, safe='')}" if self.revision else ""
        return f"hf://{self.name}{revision}/{self.path}".rstrip("/")

    @classmethod
    def parse(cls, text: str) -> Self:
        """From `[hf://][models/]owner/name[@revision][/path]`, or the web address of a repository, folder or file."""
        from huggingface_hub.errors import HfUriError
        from huggingface_hub.utils import parse_hf_uri

        prefix = _PREFIX.match(text)
        scheme = "https://huggingface.co/" if prefix and prefix[0].lower().startswith("http") else "hf://"
        wrong = MotesError(f"{text} is not a repository of a model: write hf://owner/name[@revision][/file]")
        if not (prefix or _NAME.fullmatch(text)):
            raise wrong
        try:
            uri = parse_hf_uri(scheme + text[prefix.end() if prefix else 0 :])
        except HfUriError as error:
            raise wrong from error
        if uri.type != "model" or ".." in re.split(r"[/\\]", f"{uri.revision}/{uri.path_in_repo}"):
            raise wrong
        return cls(uri.id, uri.revision, uri.path_in_repo)

    def download(self, default: str) -> Path:
        """The file at `path` or, if that is a folder, the file `default` in it.

        It goes into the hub's cache, which also serves it when the hub is out of reach.
        """
        from huggingface_hub import hf_hub_download

        path = PurePosixPath(self.path)
        file = path if path.suffix.lower() in _FILE_SUFFIXES else path / default
        fetch = partial(hf_hub_download, self.name, revision=self.revision, library_name="motes")
        if file.suffix == ".xml":  # OpenVINO keeps the weights in a second file.
            with self.explaining_errors(weights := str(file.with_suffix(".bin"))):
                fetch(weights)
        with self.explaining_errors(str(file)):
            return Path(fetch(str(file)))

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
