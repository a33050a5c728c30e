"""Reading a response as a choice, an abstention, free text or nothing. It never guesses."""

import re
import unicodedata
from collections.abc import Sequence

from reflect_r1.protocol.questions import Question

ABSTENTION = "I don't know"

# Some chat templates open the thought themselves, so a response may only close it.
_ASIDE = re.compile(r"<(think|tool_call)>.*?(?:</\1>|\Z)|\A(?:(?!<think>).)*?</think>", re.DOTALL)
_ANSWER = re.compile(r"<answer>((?:(?!<answer>).)*?)</answer>", re.DOTALL)
_LEAD_IN = re.compile(r"\b(?:answer|option|choice)\s*(?:is\b\s*:?|:)\s*", re.IGNORECASE)
_BARE_LETTER = re.compile(r"(?:option\s+)?[(\['_$]*([a-z])[)\]'_$]*[.:]?", re.IGNORECASE)
_LABELLED = re.compile(r"[(\[]?([a-z])(?:[)\]][.:]?\s*|[.:]\s+| *\n)(.+)", re.IGNORECASE | re.DOTALL)
# Before an ordinary word, "A" and "I" are words themselves.
_LETTER = re.compile(r"(?<![\w'-])(?![AI] (?!(?:or|and|is|because)\b)[a-z])([A-Z])(?![\w'-])")
_DENIAL = re.compile(
    r"(?i:\b(?:not|cannot|never|neither|except|(?:all|anything) but|(?:other|rather) than|rules? out)|n't)"
    r"\s+(?i:be\s+)?(?i:option\s+)?\(?[A-Z]\b|\b[A-Z]\)? (?:is (?:not|wrong|incorrect)|isn't|cannot|can't)\b"
)
_ABSTAINS = re.compile(
    r"(?:(?:i'm |i am )?sorry,? (?:but )?)?"
    r"(?:i (?:do not|don't|dont) know|(?:i am |i'm )?(?:not sure|unsure)|(?:i )?(?:cannot|can't) (?:tell|determine)"
    r"|cannot be determined|(?:not enough|insufficient) (?:evidence|information))\b|unknown$"
)


def parse_answer(response: str, question: Question) -> str | None:
    """Return a letter (or the text, without options), `ABSTENTION`, or None if the response gives no one answer."""
    # An option may itself hold tags.
    if "<" in response and (letters := [it for it, text in question.choices.items() if text == response.strip()]):
        return letters[0]
    spoken = _ASIDE.sub("", response)
    answers = {_read(text, question) for text in _ANSWER.findall(spoken) or [spoken]}
    return answers.pop() if len(answers) == 1 else None


def is_right(question: Question, answer: str) -> bool:
    """The default judge. It compares texts, so of two options that read the same either one counts."""
    if question.answer is None:
        return False
    if question.options:
        return answer in question.choices and question.choices[answer] == question.choices[question.answer]
    return fold(answer) == fold(question.answer)


def may_exit_early(answers: Sequence[str | None]) -> bool:
    """Whether the second stage gave the first one's answer. Two abstentions, or two failures, are no agreement."""
    first, second = answers[:2]
    return first is not None and second is not None and first != ABSTENTION and fold(first) == fold(second)


def letters_saying(text: str, question: Question) -> list[str]:
    """The letters of the options that are `text`, or else differ from it only in case, spacing or a full stop."""
    exact = [letter for letter, option in question.choices.items() if option == text]
    return exact or [letter for letter, option in question.choices.items() if fold(option) == fold(text)]


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).replace("\u2019", "'").strip().strip('*`"').replace("**", "").strip()


def fold(text: str) -> str:
    """The same for texts that differ only in case, spacing or a final stop."""
    return " ".join(_plain(text).casefold().split()).rstrip(".!")


def _read(text: str, question: Question) -> str | None:
    plain = _plain(text)
    if not plain:
        return None
    if not question.options:
        abstains = _ABSTAINS.match(fold(plain)) and not is_right(question, plain)
        return ABSTENTION if abstains else text.strip()

    for candidate in (plain, _plain(_LEAD_IN.split(plain)[-1])):
        bare = _BARE_LETTER.fullmatch(candidate)
        if bare and bare[1].upper() in question.choices:
            return bare[1].upper()
        if letters := letters_saying(candidate, question):
            return letters[0]
    if _ABSTAINS.match(fold(candidate)):
        return ABSTENTION
    if labelled := _LABELLED.fullmatch(candidate):
        return _read_labelled(labelled[1].upper(), labelled[2], question)
    mentioned = set(_LETTER.findall(candidate)) & question.choices.keys()
    return mentioned.pop() if len(mentioned) == 1 and not _DENIAL.search(candidate) else None


def _read_labelled(letter: str, rest: str, question: Question) -> str | None:
    """Read "C. some text": the letter stands unless the text is another option's, or lists other letters."""
    if letters := letters_saying(rest, question):
        return letter if letter in letters else None
    listed = set(re.findall(r"(?:^|\s|\()([A-Z])(?:[.)]|$)", rest)) & question.choices.keys()
    return letter if letter in question.choices and listed <= {letter} else None
