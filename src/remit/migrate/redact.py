"""Replace personal details with placeholders. They are recognised by their form, or learned from the workspace."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from remit.core.secrets import MASK, Secrets, mask_keys

_CAPITAL = r"[A-Z\u00c0-\u00de\u0100-\u017f](?:['\u2019][A-Z])?[a-z\u00df-\u017f]+(?:-?[A-Z][a-z\u00df-\u017f]+)?"
_NAME_PARTICLES = r"(?:(?:van|von|de|del|da|di|al|bin|der|den|la|le) )*"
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
_NAME_AFTER_TITLE = re.compile(
    rf"\b(?:Dr|Mr|Mrs|Ms|Prof|Herr|Frau|Mme)\.? ({_CAPITAL}(?: {_NAME_PARTICLES}{_CAPITAL}){{0,2}})"
)
_CAPITALISED_RUN = re.compile(rf"(?<![\w-]){_CAPITAL}(?: (?:[A-Z]\. )?{_NAME_PARTICLES}{_CAPITAL})*(?![\w-])")
_INTRODUCED_NAME = re.compile(
    rf"(?i:\bname(?: is|\**:\**)|\bcall (?:me|them|him|her)|\bI am|\bI'm) ({_CAPITAL}(?: {_NAME_PARTICLES}{_CAPITAL})*)"
)
_DOUBTFUL_FORMS = {
    "a link": r"https?://[^\s)>\"']+",
    "a number": r"(?<![\w.])\d{6,}(?![\w.])|\b\d{1,3}(?:\.\d{1,3}){3}\b",
    "perhaps a key": r"(?<![\w-])(?=[\w-]*\d)(?=[\w-]*[A-Za-z])[\w-]{24,}(?![\w-])",
}
_COMMON = """january february march april may june july august september october november december
monday tuesday wednesday thursday friday saturday sunday english german french spanish european american markdown python
java javascript linux windows google microsoft apple github git docker slack telegram claude code remit excel gmail"""
PLACEHOLDER = re.compile(r"__([A-Za-z]+(?:_\d+)?)__")


def ordinary_words(texts: Iterable[str]) -> set[str]:
    """Return the words that appear without a capital anywhere in these texts, and so are probably not names."""
    return {
        word
        for text in (_COMMON, *texts)
        for word in re.findall(r"(?<![^\s(*\"])[a-z]{2,}(?=[\s,;:!?)*\"]|\.(?!\w)|$)", text)
    }


@dataclass
class Scrubber:
    """Call it to replace the details in a text.

    `learn` from every text first: one text may reveal a name that another uses with no clue around it.
    """

    secrets: Secrets
    ordinary: set[str]
    keep: frozenset[str] = frozenset()  # in lower case
    placeholders: dict[str, str] = field(default_factory=dict)  # by what each stands for
    replaced: Counter[tuple[str, str]] = field(default_factory=Counter)  # by text and placeholder
    _spellings: dict[str, str] = field(default_factory=dict)  # the same, by lower-case texts and parts of names

    def register(self, kind: str, text: str) -> None:
        """Give the text a placeholder of this kind. The parts of a person's name get the same one."""
        if not text.strip() or text.lower() in self.keep:
            return
        name = self._spellings.get(text.lower())
        if not name:
            count = sum(placeholder.partition("_")[0] == kind for placeholder in self.placeholders.values())
            name = kind if kind in ("OWNER", "HOME", "WORKSPACE") and not count else f"{kind}_{count + 1}"
            self.placeholders[text] = self._spellings[text.lower()] = name
        if kind in ("OWNER", "NAME"):
            for part in text.lower().split():
                if len(part) > 2 and part not in self.keep and (kind == "OWNER" or part not in self.ordinary):
                    self._spellings.setdefault(part, name)

    def _names_in(self, text: str) -> Iterable[list[str]]:
        """Yield runs of capitalised words, without the ordinary words that only start a sentence."""
        for match in _CAPITALISED_RUN.finditer(text):
            words = match[0].split()
            starts_sentence = not re.search(r"[\w,] $", text[max(0, match.start() - 2) : match.start()])
            while starts_sentence and words and words[0].lower() in self.ordinary:
                del words[0]
            if not words or words[-1].lower() in self.ordinary | self.keep:
                continue
            is_lone_first_word = starts_sentence and match[0] == words[0]
            if not is_lone_first_word:
                yield words

    def learn(self, text: str, *, personal: bool = False, owners: bool = False) -> None:
        """Register the details in a text. In a `personal` one, such as a memory, any capitalised word is a name."""
        if owners:
            for name in _INTRODUCED_NAME.findall(text):
                self.register("OWNER", name)
        for kind, form in FORMS.items():
            for match in re.finditer(form, text):
                self.register(kind, match[0])
            text = re.sub(form, "", text)
        for name in _NAME_AFTER_TITLE.findall(text):
            self.register("NAME", name)
        for words in self._names_in(_NAME_AFTER_TITLE.sub("", re.sub(r"(?s)```.*?```", "", text))):
            if personal or len(words) > 1:
                self.register("NAME", " ".join(words))

    def __call__(self, text: str) -> str:
        """Return the text with its keys masked and its known details replaced by placeholders."""
        masked = mask_keys(self.secrets.mask(text))
        self.replaced["a key", MASK] += masked.count(MASK) - text.count(MASK)
        lower = masked.lower()
        candidates = [spelling for spelling in self._spellings if re.split(r"\s", spelling)[0] in lower]
        if not candidates:
            return masked
        alternatives = "|".join(map(self._pattern_for, sorted(candidates, key=len, reverse=True)))
        return re.sub(rf"(?i)(?<![^\W_])(?:{alternatives})(?![^\W_])", self._placeholder_for, masked)

    def _pattern_for(self, spelling: str) -> str:
        """Return a regular expression for a detail. A person's name also matches as in a path: ada-byron."""
        is_person = self._spellings[spelling].startswith(("OWNER", "NAME"))
        if is_person and not re.search(r"[._-]", spelling):
            return r"[\s._-]+".join(map(re.escape, spelling.split()))
        return re.escape(spelling)

    def _placeholder_for(self, match: re.Match[str]) -> str:
        """Return the replacement for a match. A name in lower case, as in a path, gets a lower-case placeholder."""
        text = match[0]
        lower = text.lower()
        name = self._spellings.get(lower) or self._spellings[re.sub(r"[\s._-]+", " ", lower)]
        if text == lower and lower in self.ordinary:
            return text
        self.replaced[text, name] += 1
        if text == lower and name.startswith(("OWNER", "NAME")):
            name = name.lower()
        return f"__{name}__"

    def doubts(self, text: str) -> dict[str, str]:
        """Return what is left in a scrubbed text and may still be personal, each with what it looks like."""
        suspects = {" ".join(words): "perhaps a name" for words in self._names_in(text)}
        for looks_like, form in _DOUBTFUL_FORMS.items():
            suspects |= dict.fromkeys(re.findall(form, text), looks_like)
        return {suspect: looks_like for suspect, looks_like in suspects.items() if suspect.lower() not in self.keep}
