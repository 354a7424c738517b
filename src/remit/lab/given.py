"""Read the files that the owner gives to the lab."""

from pathlib import Path

from remit.core.errors import RemitError, UsageError
from remit.store.files import describe
from remit.store.text import read_text


def text_of(path: Path, form: str) -> str:
    try:
        return read_text(path)
    except OSError as error:
        raise UsageError(f"Cannot read {describe(error)}.") from error
    except RemitError as error:
        raise UsageError(f"{path} cannot be read as text. It should be {form}.") from error
