"""Download a model's files from Hugging Face into the cache, once."""

import logging
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from remit.core.errors import ModelError
from remit.core.updates import Listener, Notice, Progress
from remit.store.fs.cache import cache_folder
from remit.store.fs.files import describe_error, format_size


def folder_of(repository: str) -> Path:
    return cache_folder() / "models" / repository.replace("/", "--")


def is_offline() -> bool:
    """Return whether the owner has told Hugging Face's clients not to use the network."""
    return os.environ.get("HF_HUB_OFFLINE", "").upper() in ("1", "ON", "YES", "TRUE")


@contextmanager
def _explain_hub_errors(repository: str) -> Iterator[None]:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import httpx2
    from huggingface_hub import errors

    logging.getLogger("huggingface_hub").setLevel(logging.CRITICAL)
    try:
        yield
    except (errors.HfHubHTTPError, errors.EntryNotFoundError, httpx2.HTTPError, OSError, ValueError) as error:
        causes = (error, error.__cause__)
        status = next(
            (cause.response.status_code for cause in causes if isinstance(cause, errors.HfHubHTTPError)), None
        )
        if status:
            reason = f"the hub answered {status}"
        elif isinstance(error, errors.HFValidationError):
            reason = "that is not a valid name on Hugging Face"
        elif isinstance(error, OSError) and error.errno and not isinstance(error, ConnectionError):
            reason = describe_error(error)
        else:
            reason = "the hub cannot be reached"
        raise ModelError(f"Cannot download {repository}: {reason}.") from error


def list_files(repository: str) -> list[str]:
    with _explain_hub_errors(repository):
        from huggingface_hub import HfApi

        return [file.rfilename for file in HfApi().model_info(repository, timeout=20).siblings or ()]


def fetch(repository: str, names: Sequence[str], listener: Listener) -> Path:
    """Download the files that are missing and return their folder. An interrupted download resumes."""
    folder = folder_of(repository)
    missing = [name for name in names if not (folder / name).is_file()]
    if not missing:
        return folder
    with _explain_hub_errors(repository):
        from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url

        sizes = [get_hf_file_metadata(hf_hub_url(repository, name), timeout=20).size or 0 for name in missing]
        folder.mkdir(parents=True, exist_ok=True)
        total = sum(sizes)
        if shutil.disk_usage(folder).free < total:
            raise ModelError(f"Cannot download {repository}: it needs {format_size(total)} free in {folder}.")
        listener(Notice(f"Downloading {repository} ({format_size(total)}), once, into {folder.parent}."))
        for index, name in enumerate(missing):
            bar = _progress_bar_class(listener, repository, sum(sizes[:index]), total)
            hf_hub_download(repository, name, local_dir=folder, tqdm_class=bar)
        listener(Progress(repository, total, total, in_bytes=True))
    return folder


def _progress_bar_class(listener: Listener, label: str, before: int, total: int) -> Any:
    """Return a tqdm class that reports to the listener instead of drawing. `before` is the bytes already done."""
    from huggingface_hub.utils.tqdm import tqdm

    reported = 0

    class Bar(tqdm):
        def __init__(self, **options: Any) -> None:
            super().__init__(**options | {"disable": True})  # type: ignore[no-untyped-call]
            self.done = before + options.get("initial", 0)

        def update(self, n: float | None = 1) -> None:
            nonlocal reported
            self.done += int(n or 0)
            if reported < self.done < total:  # one transport makes two bars for a file
                reported = self.done
                listener(Progress(label, reported, total, in_bytes=True))

    return Bar
