"""Splits prose into sentences, and picks those that may state its answer."""

import re

from specvlm_cli.methods.answer_reader.questions import asking_part, topic_words

_BREAK = re.compile(
    r"\n|(?<=。)|(?:(?<=[.!?])|(?<=[.!?][\"”])|(?<=[.!?]\*\*))"
    r"(?<!\b[A-Z]\.)(?<!\b(?:St|Mr|Dr|Mt|Eq|vs)\.)(?<!\b(?:Mrs|Fig)\.)(?<!^\d\.) (?=[A-Z])"
    r"|(?<= [A-Z]\.) (?=(?:The|This|It|There|So|Therefore|In)\b)",
    re.MULTILINE,
)
_CONCLUDES = re.compile(
    r"^\W{0,4}(?:so|in (?:conclusion|total|summary)|finally|actually|wait|correction|this (?:means|gives|leaves))\b"
    r"|\b(?:therefore|thus|hence)\b|所以|因此",
    re.IGNORECASE,
)
_REFERS_BACK = re.compile(r"(?:This|That|It|Its|These|They|Each|Here|There (?:is|are) (?:no|only|a))\b")
_PREAMBLE = re.compile(r"(?:To |Let|First|We |I (?:will|need)|Step |#|[-*•] |\d{1,2}[.)] )")
_GREETING = re.compile(r"(?:Sure|Certainly|Of course|Okay|OK)[.!]")
REFUSAL = re.compile(
    r"\b(?:can ?not|can['\u2019]t|could not|unable to|impossible to|not possible to|hard to|difficult to) "
    r"(?:be )?(?:\w{1,20}ly )?(?:determin|answer|tell|say|see|read|provid|calculat|identif|find|know|count|give)"
    r"|\b(?:not|n['\u2019]t) (?:sure|certain|know|provide|enough)\b|\b(?:unclear|insufficient|sorry)\b|无法",
    re.IGNORECASE,
)
HEDGE = re.compile(
    r"\b(?:or|either|maybe|perhaps|possibly|might|could|may be|whether|alternatively)\b|或", re.IGNORECASE
)
DENIAL = re.compile(
    r"\b(?:not|cannot|neither|never|wrong|incorrect)\b|n['\u2019]t\b|不是|不正确", re.IGNORECASE
)
_SECOND_GUESS = re.compile(
    r"(?:Or|Maybe|Perhaps|Alternatively|(?:But |However, )?[Ii]t (?:could|might|may))\b"
)
LONGEST_SENTENCE = 600


def sentences(text: str) -> list[str]:
    found = (sentence.strip() for sentence in _BREAK.split(text))
    return [sentence for sentence in found if sentence and not _GREETING.fullmatch(sentence)]


def deciding_sentences(text: str, question: str = "") -> list[str]:
    """Gives the sentences that may state the answer, the likeliest first.

    A conclusion stands alone, since what precedes it is only working. A reply that ends in a refusal or a
    second guess has none.
    """
    every = sentences(text)
    if not every or _SECOND_GUESS.match(every[-1]):
        return []
    first, last = every[0], every[-1]
    conclusions = [sentence for sentence in every[-3:] if _CONCLUDES.search(sentence)]
    if conclusions:
        chosen = conclusions[-1:]
    elif REFUSAL.search(last):
        chosen = []
    elif len(every) == 1 or _PREAMBLE.match(first):
        chosen = [last]
    else:
        topic = topic_words(asking_part(question) or question)
        lead = len(topic & topic_words(first)) - len(topic & topic_words(last))
        is_explained = _REFERS_BACK.match(every[1]) or _PREAMBLE.match(last) or first.startswith("There ")
        chosen = [first, last] if lead > 0 or (lead == 0 and is_explained) else [last, first]
    return [each for each in chosen if len(each) <= LONGEST_SENTENCE and not REFUSAL.search(each)]
