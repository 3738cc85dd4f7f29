"""Reads the short answer out of a model's reply."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from specvlm_cli.data.expectations import Kind
from specvlm_cli.methods.answer_reader.choices import read_choice

_ANSWER_TAG = re.compile(r"<answer>((?:(?!<answer>).)*?)(?:</answer>|\Z)", re.DOTALL | re.IGNORECASE)
_GLM_BOX = re.compile(r"<\|begin_of_box\|>(.{0,2000}?)<\|end_of_box\|>", re.DOTALL)
_JSON_ANSWER = re.compile(r'[{,]\s*"(?:final[ _])?answer"\s*:\s*("[^"]*"|\[[^\]]*\]|[-\w.]+)\s*[,}]', re.I)
_BOX_OPENING = re.compile(r"\\(?:boxed|fbox)\s*\{")
_LATEX_TEXT = re.compile(r"\\(?:text|textbf|textit|textrm|mathrm|mathbf|mbox|boxed)\s*\{([^{}]*)\}")
_LATEX_AS_TEXT = (
    (re.compile(r"(?<=\d)(?=\\[dt]?frac)"), " "),
    (re.compile(r"\\[dt]?frac\{([^{}]*)\}\{([^{}]*)\}"), r"\1/\2"),
    (re.compile(r"(?<=\d)\\,(?=\d)|\\!|\\(?:approx|left|right)\b|\^\{?\\circ\}?"), ""),
    (re.compile(r"\\[,; ]"), " "),
    (re.compile(r"\\([%$&#_])|\{(,)\}"), r"\1\2"),
)
# Lines that only open or close a display, and a closing remark in brackets.
_FRAMING = re.compile(
    r"^[ \t]*(?:\\\[|\\\]|\$\$|```\w*)[ \t]*$|(?<=\n\n)\([^\n]* [^\n]* [^\n]*\)\.?\s*\Z", re.MULTILINE
)
_CUE = re.compile(
    r"\banswer(?: to (?:the|this) question)?\**"
    r"(?: is\b(?! (?:based|derived|obtained|found|supported|calculated|determined) )\**:?| would be\b|\s*:)"
    r"\**\s*(\S[^\n]*)",
    re.IGNORECASE,
)
# The bold may have opened before the cue.
_BOLD_START = re.compile(r"\*\*([^*]+)\*\*|([^*]*[^\s*])\*\*(?![\w(])")
# A few words that are no sentence or heading, and then only their explanation.
_ANSWER_FIRST = re.compile(
    r"(?!#)(\S+|(?:\S+ ){1,3}\S*[^\s.])(?<!:)(?<!:\*\*)[ \t]*\n\s*"
    r"(?:\**(?:Explanation|Reason|Rationale|Justification|Note)\**:(?s:.*)|(?:\S+ ){4,}\S+\.)"
)
_LIST_ITEM = re.compile(r"(?:[-*] )?([^\W\d]+(?: [^\W\d]+){0,2})")
_CALCULATION = re.compile(r"[-+*/\d\s.,()%$=]*\d[\s)%]*=\s*(\S+)")
_SENTENCE_END = re.compile(r"(?<=[a-z]{3}|..[\d%*)])\. +(?=[A-Z])|,? (?:because|since) ")
_ABBREVIATION = re.compile(r"(?:\b[A-Za-z]\.){2}\Z")
_WRAPPERS = (("**", "**"), ("`", "`"), ('"', '"'), ("$$", "$$"), ("$", "$"), ("\\(", "\\)"), ("\\[", "\\]"))


class Extraction(NamedTuple):
    answer: str | None
    rule: str | None
    truncated: bool = False

    @property
    def is_marked(self) -> bool:
        return self.rule != "last-line"


def extract(
    text: str,
    *,
    truncated: bool = False,
    options: Sequence[str] = (),
    kind: Kind | None = None,
    question: str = "",
) -> Extraction:
    """With `options`, the answer is a letter wherever one can be read."""
    conclusion = after_thought(text)
    if truncated or conclusion is None:
        return Extraction(None, None, truncated=True)
    marked, rule = _unwrap(conclusion)
    if options and (choice := read_choice(_tidy_lines(marked), options)):
        letter, how = choice
        return Extraction(letter, f"{rule}+{how}" if rule else how)
    if rule not in ("boxed", "glm-box", "json"):
        marked, cue = _conclusion(marked, tagged=rule is not None)
        rule = cue or rule
    answer = _tidy(marked)
    return Extraction(answer, rule) if answer else Extraction(None, None)


def after_thought(text: str) -> str | None:
    """None if the thought never ends. The opening tag may be missing, as some templates write it."""
    conclusion = text.rpartition("</think>")[2]
    if "<think>" not in conclusion:
        return conclusion
    return conclusion if "</answer>" in conclusion else None


def closing_brace(text: str, start: int = 0) -> int | None:
    """Where the group that is already open at `start` ends."""
    depth = 1
    for brace in re.compile(r"(?<!\\)[{}]").finditer(text, start):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return brace.start()
    return None


def _unwrap(text: str) -> tuple[str, str | None]:
    """The innermost marked answer, and the mark that held it."""
    rule = None
    if "<" in text:
        for pattern, name in ((_ANSWER_TAG, "answer-tag"), (_GLM_BOX, "glm-box")):
            if marked := pattern.findall(text):
                text, rule = marked[-1], name
    # The last box that holds something: a reply may also echo the prompt's empty one.
    for opening in reversed(list(_BOX_OPENING.finditer(text))[-8:]):
        end = closing_brace(text, opening.end())
        if end is not None and text[opening.end() : end].strip():
            return text[opening.end() : end], "boxed"
    if marked := _JSON_ANSWER.findall(text):
        return marked[-1], "json"
    return text, rule


def _conclusion(text: str, tagged: bool) -> tuple[str, str | None]:
    """What prose says its answer is. Inside an answer tag, only an explicit cue narrows it down."""
    text = _unframed(text)
    if cues := list(_CUE.finditer(text)):
        return _announced(text[cues[-1].start(1) :]), "answer-is"
    if tagged:
        return text, None
    if listed := _as_list(text):
        return listed, "list"
    if first := _ANSWER_FIRST.fullmatch(text):
        return first[1], "first-line"
    *earlier, last = text.strip().splitlines() or [""]
    if "=" in last and (calculation := _CALCULATION.fullmatch(last[:200])):
        return calculation[1], "calculation"
    return last, "last-line" if earlier else "bare"


def _unframed(text: str) -> str:
    """A lone line frames nothing, so `$$` there is an answer."""
    return _FRAMING.sub("", text).strip() if "\n" in text else text


def _announced(rest: str) -> str:
    """The answer with which `rest` starts."""
    if rest.startswith(("- ", "* ")) and (listed := _as_list(rest)):
        return listed
    line = rest.partition("\n")[0]
    bold = _BOLD_START.match(line)
    return bold[1] or bold[2] if bold else _SENTENCE_END.split(line, maxsplit=1)[0]


def _as_list(text: str) -> str | None:
    items = [_LIST_ITEM.fullmatch(line[:80]) for line in text.strip().splitlines()]
    return ", ".join(item[1] for item in items if item) if len(items) > 1 and all(items) else None


def _tidy_lines(text: str) -> str:
    return "\n".join(map(_tidy, _unframed(text.strip()).splitlines()))


def _tidy(answer: str) -> str:
    if "\\" in answer or "{" in answer:
        for _ in range(4):  # nested wrappers
            answer = _LATEX_TEXT.sub(r"\1", answer)
        for latex, text in _LATEX_AS_TEXT:
            answer = latex.sub(text, answer)
    answer = _without_full_stop(" ".join(answer.split()))
    for opening, closing in _WRAPPERS:
        inner = answer[len(opening) : -len(closing)]
        if answer.startswith(opening) and answer.endswith(closing) and inner and closing not in inner:
            answer = _without_full_stop(inner.strip())
    return answer


def _without_full_stop(answer: str) -> str:
    return answer if _ABBREVIATION.search(answer[-5:]) else answer.rstrip(".。").rstrip()
