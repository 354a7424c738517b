"""What an answer says about files and sources, so that it can be held against the record."""

import re
from urllib.parse import unquote

_ENDINGS = """md markdown txt rst org csv tsv json jsonl yaml yml toml ini cfg xml html htm css js jsx ts tsx py ipynb
sh rb go rs java kt c h cpp cs php swift sql tex bib pdf docx xlsx pptx png jpg svg log ics eml out dat"""
_NAME = rf"~?[\w./@+-]*[\w-]\.(?:{'|'.join(_ENDINGS.split())})\b(?![\w/-]|\.\w)"
_PATH = rf"""[`"'*\[]*(?<![\w./:@+-])(?P<path>{_NAME})[`"'*\]]*"""
_DONE = r"(?:wrote|written|created|saved|updated|edited|modified|generated|added|appended|stored|exported)"
_I_HAVE = rf"(?:^[\W\d]*|\b(?:I|we|and|then)(?:'ve| have)? )(?:(?:just|now|also|then|successfully) )*{_DONE}"
_CLAIMS = [
    re.compile(pattern, re.I)
    for pattern in (
        rf"{_I_HAVE}:?(?: (?:the|a|new|file|report|to)\b:?)* {_PATH}",
        rf"{_I_HAVE}\b[^;]{{0,80}}? (?:to|into|in|as|at):?(?: the)?(?: file)? {_PATH}",
        rf"\b(?:written|saved|exported) (?:to|as|in|at):? {_PATH}",
        rf"{_PATH} (?:has been |was |is )?(?:now |successfully )?{_DONE}(?: successfully)?(?=\W*$| with\b| and\b|,)",
    )
]
_HEDGED = re.compile(r"\b(not|never|cannot|unable|failed|would|could|should|will|if|once|says|said)\b|n't\b", re.I)
_CODE = re.compile(r"```.*?```", re.S)
_LINK = re.compile(r"\]\(<?(?![a-z][\w+.-]*:|#)([^)\s#>]+)|" + rf"(?<![\w./:@+-])({_NAME}):(\d+)", re.I)
_URL = re.compile(r"""https?://(?:[^\s<>"'`()\[\]\\]|\([^\s()]*\))+""")


def written(answer: str) -> list[str]:
    """The files that it says were written. It reads plain English statements only; an `exists` check is exact."""
    sentences = re.split(r"(?<=[.!?])\s+|\n", _CODE.sub("", answer[:50_000]))
    plain = (each[:500] for each in sentences if not _HEDGED.search(each))
    return list(dict.fromkeys(match["path"] for each in plain for claim in _CLAIMS for match in claim.finditer(each)))


def cited_urls(text: str) -> list[str]:
    return list(dict.fromkeys(url.rstrip(".,;:!?*_") for url in _URL.findall(_CODE.sub("", text))))


def cited_files(text: str) -> list[tuple[str, int]]:
    """Each link, and each `path:line`, with its line or 0."""
    found = []
    for link, name, line in _LINK.findall(_URL.sub("http:", _CODE.sub("", text))):
        if match := re.fullmatch(r"(.*):(\d+)", link):
            name, line = match.groups()
        found.append((unquote(name or link), int(line[:9] or 0)))
    return list(dict.fromkeys(found))
