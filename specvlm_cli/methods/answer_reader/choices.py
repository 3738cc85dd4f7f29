"""Reads which option a reply picks. A reply that is not clear picks none."""

import re
from collections.abc import Callable, Sequence
from string import ascii_uppercase

_MARKUP = re.compile(r"[*`$]|\\text(?:bf)?|[{}]")
_WRAPPING = " \t\r\n()[]_.:!\"'"
# Not the article in "A red car" or the pronoun in "I think", and not part of "U.S." or "T-shirt".
_CAPITAL = (
    r"(?<![\w'\u2019.°-])(?![AI] (?!(?:is|and|or|as|because|since|which)\b)[a-z0-9])"
    r"[A-Z](?![\w'\u2019-]|\.\w)"
)
_CUED = re.compile(
    r"(?i:\b(?:answer|(?:correct|best|right) (?:option|choice))(?:\s+(?:is|would be)\b\s*:?|\s*:)"
    r"\s*(?:option\s+|choice\s+)?)[(\[]?"
    rf"(?P<letter>{_CAPITAL}|[a-z](?=[)\]]|\.?\s*$))"
    r"(?P<hedge>[)\]]?\s*(?:/|,|or\b|and\b)\s*\(?[A-Z]\b(?! [a-z]))?"
)
_LABELLED_LINE = re.compile(r"^\s*[(\[]?([A-Za-z])[)\].:](?!\S)", re.MULTILINE)
_DENIAL = re.compile(r"\b(?:not|cannot|neither|wrong|incorrect)\b|n['\u2019]t\b", re.IGNORECASE)


def read_choice(text: str, options: Sequence[str]) -> tuple[str, str] | None:
    """The letter that `text` picks, and the name of the rule that found it."""
    letters = set(ascii_uppercase[: len(options)])
    for name, rule in _RULES.items():
        found = rule(text, options) & letters
        if found:
            return (found.pop(), name) if len(found) == 1 else None
    return None


def _plain(text: str) -> str:
    return " ".join(_MARKUP.sub("", text).split()).strip(" \"'").rstrip(".").casefold()


def _lone_letter(text: str, options: Sequence[str]) -> set[str]:
    return {_MARKUP.sub("", text).strip(_WRAPPING).upper()}


def _whole_option(text: str, options: Sequence[str]) -> set[str]:
    """Options may differ in case alone, or not at all: then the first stands for its twins."""
    for tidy in (str.strip, _plain):
        tidied = [tidy(option) for option in options[: len(ascii_uppercase)]]
        if tidy(text) in tidied and text.strip():
            return {ascii_uppercase[tidied.index(tidy(text))]}
    return set()


def _cued_letter(text: str, options: Sequence[str]) -> set[str]:
    cues = list(_CUED.finditer(_MARKUP.sub("", text)))
    if not cues:
        return set()
    return set(ascii_uppercase) if cues[-1]["hedge"] else {cues[-1]["letter"].upper()}


def _lone_line(text: str, options: Sequence[str]) -> set[str]:
    """A letter on a line of its own, before or after the reasons for it."""
    return {letter for line in text.splitlines() for letter in _lone_letter(line, options)}


def _leading_letter(text: str, options: Sequence[str]) -> set[str]:
    """A reply that goes through the options line by line picks them all, and so none."""
    text = _MARKUP.sub("", text)
    if not _LABELLED_LINE.match(text):
        return set()
    return {letter.upper() for letter in _LABELLED_LINE.findall(text)}


def _mentioned_option(text: str, options: Sequence[str]) -> set[str]:
    text, found = _plain(text), set()
    lettered = zip(map(_plain, options), ascii_uppercase, strict=False)
    # Longest first, so that "dark red" is not also a mention of "red".
    for option, letter in sorted(lettered, key=lambda pair: -len(pair[0])):
        if option in text and (len(option) > 1 or option.isdigit()):
            text, mentions = re.subn(rf"(?<![\w.,-]){re.escape(option)}(?!\w|[.,]\d)", " ", text)
            if mentions:
                found.add(letter)
    return set() if _DENIAL.search(text) or len(found) > 1 else found


def _mentioned_letter(text: str, options: Sequence[str]) -> set[str]:
    return set() if _DENIAL.search(text) else set(re.findall(_CAPITAL, text))


_RULES: dict[str, Callable[[str, Sequence[str]], set[str]]] = {
    "lone_letter": _lone_letter,
    "whole_option": _whole_option,
    "cued_letter": _cued_letter,
    "lone_line": _lone_line,
    "leading_letter": _leading_letter,
    "mentioned_option": _mentioned_option,
    "mentioned_letter": _mentioned_letter,
}
