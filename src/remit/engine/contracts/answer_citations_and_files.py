"""Read what an answer says about files and sources, so that it can be checked against the record."""

import re
from urllib.parse import unquote

_SUFFIXES = """md markdown txt rst org csv tsv json jsonl yaml yml toml ini cfg xml html htm css js jsx ts tsx py ipynb
sh rb go rs java kt c h cpp cs php swift sql tex bib pdf docx xlsx pptx png jpg svg log ics eml out dat"""
_NAME = rf"~?[\w./@+-]*[\w-]\.(?:{'|'.join(_SUFFIXES.split())})\b(?![\w/-]|\.\w)"
_QUOTED_NAME = rf"""[`"'*\[]*(?<![\w./:@+-]){_NAME}[`"'*\]]*"""
_PATHS = rf"(?P<paths>{_QUOTED_NAME}(?:(?:,|,? and) {_QUOTED_NAME})*)"
_DONE = r"(?:wrote|written|created|saved|updated|edited|modified|generated|added|appended|stored|exported)"
_ADVERBS = r"(?:(?:just|now|also|then|successfully) )*"
_OBJECTS = (
    rf":?(?: (?:the|a|new|files?|report|to)\b:?)* {_PATHS}",
    rf"\b[^;]{{0,80}}? (?:to|into|in|as|at):?(?: the)?(?: file)? {_PATHS}",
)
# Compiling these is slow, so it waits for a sentence that names a file.
_FIRST_PERSON = [
    rf"\b(?:I|we)(?:'ve| have)? (?:[^.;]{{0,80}}? (?:and|then) )?{_ADVERBS}{_DONE}{target}" for target in _OBJECTS
]
_IMPERSONAL = [
    *(rf"(?:^[\W\d]*|: |\b(?:and|then|files?) ){_ADVERBS}{_DONE}{target}" for target in _OBJECTS),
    rf"\b(?:was|were|been) {_ADVERBS}(?:written|saved|exported) (?:to|as|in|at):? {_PATHS}",
    rf"^\W*\w+ (?:written|saved|exported) (?:to|as|in|at):? {_PATHS}",
    rf"{_PATHS} (?:ha(?:s|ve) been |was |were |is )?{_ADVERBS}{_DONE}(?: successfully)?(?=\W*$| with\b| and\b|,)",
]
_HEDGED = re.compile(r"\b(not|never|cannot|unable|failed|would|could|should|will|if|once|says|said)\b|n't\b", re.I)
_CODE = re.compile(r"```.*?```", re.S)
_LINK = re.compile(r"\]\(<?(?![a-z][\w+.-]*:|#)([^)\s#>]+)|" + rf"(?<![\w./:@+-])({_NAME}):(\d+)", re.I)
_URL = re.compile(r"""https?://(?:[^\s<>"'`()\[\]\\]|\([^\s()]*\))+""")


def files_claimed_written(answer: str, *, first_person: bool = False) -> list[str]:
    """Return the files that the answer says were written.

    This reads plain English statements only. An `exists` check is exact.
    """
    patterns = _FIRST_PERSON if first_person else [*_FIRST_PERSON, *_IMPERSONAL]
    names = []
    for whole_sentence in re.split(r"(?<=[.!?])\s+|\n|, but ", _CODE.sub("", answer[:50_000])):
        sentence = whole_sentence[:500]
        if not re.search(_NAME, sentence, re.I):
            continue
        for pattern in patterns:
            for claim in re.finditer(pattern, sentence, re.I):
                if not _HEDGED.search(sentence[: claim.end()]):
                    names += re.findall(_NAME, claim["paths"], re.I)
    return list(dict.fromkeys(names))


def cited_urls(text: str) -> list[str]:
    """Return the URLs in the text, outside code blocks."""
    return list(dict.fromkeys(url.rstrip(".,;:!?*_") for url in _URL.findall(_CODE.sub("", text))))


def cited_files(text: str) -> list[tuple[str, int]]:
    """Return each link to a file, and each `path:line`, with its line or 0."""
    citations = []
    for link, name, line in _LINK.findall(_URL.sub("http:", _CODE.sub("", text))):
        link_with_line = re.fullmatch(r"(.*):(\d+)", link)
        if link_with_line:
            name, line = link_with_line.groups()
        citations.append((unquote(name or link), int(line[:9] or 0)))
    return list(dict.fromkeys(citations))
