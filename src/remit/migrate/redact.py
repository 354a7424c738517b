"""Put placeholders in the place of personal details, which are known by their form or from the workspace."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from remit.core.secrets import MASK, Secrets, mask_keys

_CAPITAL = r"[A-Z\u00c0-\u00de\u0100-\u017f](?:['\u2019][A-Z])?[a-z\u00df-\u017f]+(?:-?[A-Z][a-z\u00df-\u017f]+)?"
_JOINED = r"(?:(?:van|von|de|del|da|di|al|bin|der|den|la|le) )*"
_STREET = (
    r"(?:Street|St|Road|Rd|Lane|Ln|Avenue|Ave|Boulevard|Blvd|Drive|Dr|Way|Close|Court|Ct|Place|Pl|Square|Terrace|Row"
    r"|Crescent|Gardens|Parkway|Highway)\b"
)
_POSTCODE = r"(?:[A-Z]{1,2}\d[A-Z\d]? ?\d[A-Z]{2}|[A-Z]\d[A-Z] ?\d[A-Z]\d|(?:[A-Z]{2} )?\d{4,5}(?:-\d{4}| [A-Z]{2})?)\b"
_TOWN = (
    rf"(?:,?\s+(?:(?:Apt|Flat|Suite|Unit)\.? \w+,? )?"
    rf"(?:(?:{_CAPITAL},? ){{0,3}}{_POSTCODE}(?: {_CAPITAL})?|(?<=, ){_CAPITAL}))?"
)
# In order: one that comes earlier may hold what looks like a later one.
FORMS = {
    "EMAIL": r"(?<![\w.+-])(?!git@)[\w.+-]+@(?!example\.(?:com|org|net)\b)(?:[\w-]+\.)+[^\W\d_]{2,}",
    "ACCOUNT": r"\b[A-Z]{2}\d{2}(?: ?[A-Z\d]{4}){3,7}(?: ?[A-Z\d]{1,3})?\b"
    r"|\b(?:\d{4}[ -]){3}\d{4}\b|\b\d{3}-\d{2}-\d{4}\b",
    "ADDRESS": rf"(?:\b\d{{1,5}}[A-Za-z]?,? (?:(?:{_CAPITAL}|\d+(?:st|nd|rd|th)|[NSEW]\.?) ){{1,3}}{_STREET}"
    rf"|\b{_CAPITAL}[ -]?(?i:stra(?:ß|ss)e|str\.|weg|gasse|platz|allee|straat|laan|gatan|vej) \d{{1,4}}[a-z]?\b"
    rf"|\b\d{{1,4}},? (?i:rue|avenue|boulevard) (?:[\w']+ ){{0,2}}?{_CAPITAL}"
    rf"|\b(?:Via|Calle|Rua|Avenida) (?:\w+ ){{0,2}}{_CAPITAL},? \d{{1,4}}\b|\bP\.? ?O\.? Box \d+){_TOWN}",
    "PHONE": r"(?<![\w.+/-])(?:\+\d(?:[ ().-]{0,2}\d){7,14}"
    r"|\(?0[1-9](?:[ ()/-]{0,2}\d){7,11}|\(?\d{3}\)?[ .-]\d{3}[ .-]\d{4})(?![\w-]|\.\d)",
}
_TITLED = re.compile(rf"\b(?:Dr|Mr|Mrs|Ms|Prof|Herr|Frau|Mme)\.? ({_CAPITAL}(?: {_JOINED}{_CAPITAL}){{0,2}})")
_NAMED = re.compile(rf"(?<![\w-]){_CAPITAL}(?: (?:[A-Z]\. )?{_JOINED}{_CAPITAL})*(?![\w-])")
_CALLED = re.compile(
    rf"(?i:\bname(?: is|\**:\**)|\bcall (?:me|them|him|her)|\bI am|\bI'm) ({_CAPITAL}(?: {_JOINED}{_CAPITAL})*)"
)
_DOUBTFUL = {
    "a link": r"https?://[^\s)>\"']+",
    "a number": r"(?<![\w.])\d{6,}(?![\w.])|\b\d{1,3}(?:\.\d{1,3}){3}\b",
    "perhaps a key": r"(?<![\w-])(?=[\w-]*\d)(?=[\w-]*[A-Za-z])[\w-]{24,}(?![\w-])",
}
_COMMON = """january february march april may june july august september october november december
monday tuesday wednesday thursday friday saturday sunday english german french spanish european american markdown python
java javascript linux windows google microsoft apple github git docker slack telegram claude code remit excel gmail"""
PLACEHOLDER = re.compile(r"__([A-Za-z]+(?:_\d+)?)__")


def ordinary_words(texts: Iterable[str]) -> set[str]:
    """Those that stand anywhere in prose without a capital."""
    return {
        word
        for text in (_COMMON, *texts)
        for word in re.findall(r"(?<![^\s(*\"])[a-z]{2,}(?=[\s,;:!?)*\"]|\.(?!\w)|$)", text)
    }


@dataclass
class Scrubber:
    """`learn` from every text first, since a name that one gives away may stand bare in another."""

    secrets: Secrets
    ordinary: set[str]
    keep: frozenset[str] = frozenset()  # in lower case
    placeholders: dict[str, str] = field(default_factory=dict)  # by what each stands for
    replaced: Counter[tuple[str, str]] = field(default_factory=Counter)  # by text and placeholder
    _spellings: dict[str, str] = field(default_factory=dict)  # those and their parts, in lower case

    def know(self, kind: str, text: str) -> str:
        if not text.strip() or text.lower() in self.keep:
            return ""
        if not (name := self._spellings.get(text.lower())):
            count = sum(each.partition("_")[0] == kind for each in self.placeholders.values())
            name = kind if kind in ("OWNER", "HOME", "WORKSPACE") and not count else f"{kind}_{count + 1}"
            self.placeholders[text] = self._spellings[text.lower()] = name
        for part in text.lower().split() if kind in ("OWNER", "NAME") else ():
            if len(part) > 2 and part not in self.keep and (kind == "OWNER" or part not in self.ordinary):
                self._spellings.setdefault(part, name)
        return name

    def _names_in(self, text: str) -> Iterable[list[str]]:
        """Runs of words with capitals, without the ordinary ones that start them."""
        for found in _NAMED.finditer(text):
            words = found[0].split()
            opens = not re.search(r"[\w,] $", text[max(0, found.start() - 2) : found.start()])
            while opens and words and words[0].lower() in self.ordinary:
                del words[0]
            if words and words[-1].lower() not in self.ordinary | self.keep and not (opens and found[0] == words[0]):
                yield words

    def learn(self, text: str, *, personal: bool = False, owners: bool = False) -> None:
        """In a `personal` text, such as a memory, any word with a capital is taken for a name."""
        for name in _CALLED.findall(text) if owners else ():
            self.know("OWNER", name)
        for kind, form in FORMS.items():
            for found in re.finditer(form, text):
                self.know(kind, found[0])
            text = re.sub(form, "", text)
        for name in _TITLED.findall(text):
            self.know("NAME", name)
        for words in self._names_in(_TITLED.sub("", re.sub(r"(?s)```.*?```", "", text))):
            if personal or len(words) > 1:
                self.know("NAME", " ".join(words))

    def __call__(self, text: str) -> str:
        """A name that is spelt for a path, as in mail-ada-byron, gets a placeholder in lower case."""

        def placeholder(found: re.Match[str]) -> str:
            name = self._spellings.get(spelt := found[0].lower()) or self._spellings[re.sub(r"[\s._-]+", " ", spelt)]
            if spelt in self.ordinary and found[0] == spelt:
                return found[0]
            self.replaced[found[0], name] += 1
            return f"__{name.lower() if found[0] == spelt and name.startswith(('OWNER', 'NAME')) else name}__"

        masked = mask_keys(self.secrets.mask(text))
        self.replaced["a key", MASK] += masked.count(MASK) - text.count(MASK)
        lower = masked.lower()
        there = sorted((each for each in self._spellings if re.split(r"\s", each)[0] in lower), key=len, reverse=True)
        forms = [
            r"[\s._-]+".join(map(re.escape, e.split()))
            if self._spellings[e].startswith(("OWNER", "NAME")) and not re.search(r"[._-]", e)
            else re.escape(e)
            for e in there
        ]
        return re.sub(rf"(?i)(?<![^\W_])(?:{'|'.join(forms)})(?![^\W_])", placeholder, masked) if forms else masked

    def doubts(self, text: str) -> dict[str, str]:
        """What is left in a scrubbed text, and may yet be personal. Each with what it looks like."""
        found = {" ".join(words): "perhaps a name" for words in self._names_in(text)}
        found |= {each: what for what, form in _DOUBTFUL.items() for each in re.findall(form, text)}
        return {each: what for each, what in found.items() if each.lower() not in self.keep}
