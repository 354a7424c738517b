"""Find the GGUF file that the embedded model runs, downloading it if need be."""

import re
from pathlib import Path

from filelock import FileLock

from remit.core.errors import ModelError
from remit.core.updates import Listener, Notice
from remit.models.local import download
from remit.store.fs.files import describe_error, expand_home

DEFAULT = "unsloth/Qwen3-4B-Instruct-2507-GGUF"
DEFAULT_FILE = "Qwen3-4B-Instruct-2507-Q4_K_M.gguf"
FALLBACK = "HuggingFaceTB/SmolLM2-360M-Instruct"
FALLBACK_FILE = "SmolLM2-360M-Instruct-Q8_0.gguf"
_QUANTISATION = "Q4_K_M"


def locate(name: str, listener: Listener) -> Path:
    """Return the GGUF file for `name`: empty for the default, a path, or OWNER/REPOSITORY[:QUANTISATION]."""
    try:
        if not name:
            return _locate_default(listener)
        if name == FALLBACK:
            return _locate_fallback(listener)
        path = expand_home(name)
        hub_name = re.fullmatch(r"(\w[\w.-]*/[\w.-]+)(?::([\w.-]+))?", name)
        if hub_name and not path.is_file() and not hub_name[1].lower().endswith(".gguf"):
            return _locate_on_hub(hub_name[1], hub_name[2], listener)
        with path.open("rb") as file:
            if file.read(4) != b"GGUF":
                raise ModelError(f"{path} is not a GGUF file.")
        return path
    except OSError as error:
        raise ModelError(f"Cannot load the embedded model: {describe_error(error)}.") from error


def _locate_default(listener: Listener) -> Path:
    advice = f"a much smaller model that is weak with tools. `--model embedded:{DEFAULT}` tries the default again"
    has_default = (download.folder_of(DEFAULT) / DEFAULT_FILE).is_file()
    if not has_default and (download.folder_of(FALLBACK) / FALLBACK_FILE).is_file():
        listener(Notice(f"Using {FALLBACK}, {advice}."))
        return _locate_fallback(listener)
    try:
        return download.fetch(DEFAULT, [DEFAULT_FILE], listener) / DEFAULT_FILE
    except ModelError as error:
        listener(Notice(f"{error} Falling back to {FALLBACK}, {advice}."))
    try:
        return _locate_fallback(listener)
    except ModelError as error:
        raise ModelError(f"{error} Connect once, or name a model or a GGUF file with --model.") from error


def _locate_fallback(listener: Listener) -> Path:
    folder = download.folder_of(FALLBACK)
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "convert.lock"):
        if not (folder / FALLBACK_FILE).is_file():
            from remit.models.local.gguf import CHECKPOINT_FILES, convert

            download.fetch(FALLBACK, CHECKPOINT_FILES, listener)
            listener(Notice("Converting the model for llama.cpp."))
            convert(folder, folder / FALLBACK_FILE)
            (folder / CHECKPOINT_FILES[-1]).unlink()
    return folder / FALLBACK_FILE


def _locate_on_hub(repository: str, quantisation: str | None, listener: Listener) -> Path:
    folder = download.folder_of(repository)
    cached = [path.relative_to(folder).as_posix() for path in folder.rglob("*.gguf")]
    chosen = choose_files(cached, quantisation)
    if not chosen:
        offered = download.list_files(repository)
        chosen = choose_files(offered, quantisation)
        if not chosen:
            available = ", ".join(name for name in offered if name.endswith(".gguf")) or "none"
            raise ModelError(f"{repository} has no GGUF file for {quantisation or _QUANTISATION}. It has: {available}.")
    return download.fetch(repository, chosen, listener) / chosen[0]


def choose_files(names: list[str], quantisation: str | None) -> list[str]:
    """Pick the files of one model with this quantisation. A large model comes in numbered parts."""
    models = sorted(name for name in names if name.endswith(".gguf") and "mmproj" not in name)
    fitting = [name for name in models if (quantisation or _QUANTISATION).casefold() in name.casefold()]
    if not fitting and len(models) == 1 and not quantisation:
        fitting = models
    if not fitting:
        return []
    first = min(fitting, key=len)
    split = re.fullmatch(r"(.*)-\d{5}-of-(\d{5})\.gguf", first)
    if split:
        return [f"{split[1]}-{part:05}-of-{split[2]}.gguf" for part in range(1, int(split[2]) + 1)]
    return [first]
