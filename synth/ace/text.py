"""ACE sequences as text: the short code, the prose form, and one parser for both."""

import difflib
import itertools
import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple, override

from synth.ace.sequence import (
    HIDDEN_TOKEN,
    MAX_TOKEN_COUNT,
    MINUTIA_NAMES,
    TURN_TOKEN,
    Sequence,
    Side,
)
from synth.common.errors import TigersynthError

MAX_TEXT_LENGTH = 20_000  # characters
MAX_QUOTED_WORD_LENGTH = 40
MAX_COUNT_DIGITS = 9
SMALL_NUMBER_WORDS = [
    "zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten",
    "eleven", "twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen",
    "nineteen",
]  # fmt: skip
TENS_WORDS = {"twenty": 20, "thirty": 30, "forty": 40, "fifty": 50}
NUMBER_WORDS = {word: number for number, word in enumerate(SMALL_NUMBER_WORDS)} | TENS_WORDS
TOKEN_WORDS = (
    {name + plural: kind for kind, name in MINUTIA_NAMES.items() for plural in ("", "s")}
    | dict.fromkeys(("turn", "turns", "turning", "lower", TURN_TOKEN, "|"), TURN_TOKEN)
    | dict.fromkeys(("hidden", "unreadable", "obscured", HIDDEN_TOKEN), HIDDEN_TOKEN)
)
# Words such as "not" and "before" would change the meaning, so they are errors, not stop words.
STOP_WORDS = {
    "a", "an", "and", "animal", "at", "back", "by", "comes", "down", "faces", "facing", "finally",
    "first", "followed", "foreleg", "from", "is", "more", "next", "on", "path", "plain", "row",
    "shoulder", "skip", "start", "starting", "stretch", "tail", "the", "then", "there", "tiger",
    "to", "upper", ",", ";", ".", "、", "。",
}  # fmt: skip
COUNT_MODIFIERS = {"more", "plain", "x", "×"}  # allowed between a count and its minutia
# A range, a decimal or a negative number matches as one word, so that it is rejected as a whole.
WORD_PATTERN = re.compile(r"\d+[.\-–]\d+|(?<![\w])-\d+|\d+|[^\W\d_]+|[^\s:()\[\]\"'“”‘’>→–—_-]")


class ParseError(TigersynthError):
    """An invalid word in a description.

    Attributes:
        word: The word as it was typed.
        start: The index of its first character in the text.
    """

    def __init__(self, match: re.Match[str], problem: str) -> None:
        """Describe the `problem` with the word that `match` found."""
        self.word, self.start = match.group(), match.start()
        super().__init__(
            f"cannot read {self.word[:MAX_QUOTED_WORD_LENGTH]!r} "
            f"at character {self.start + 1}: {problem}"
        )

    @override
    def __reduce__(self) -> tuple[type, tuple[str, ...]]:
        """Pickle as the base class, because a match object cannot be pickled."""
        return TigersynthError, self.args


class _PendingCount(NamedTuple):
    """A count whose minutia has not been parsed yet."""

    value: int
    match: re.Match[str]

    def create_error(self) -> ParseError:
        return ParseError(
            self.match, 'a count needs one minutia after it, as in "4r" or "4 ridges"'
        )


def format_code(sequence: Sequence) -> str:
    """Return the short code of `sequence`, such as `4r, c, 7r, b, /, r, e, ?`."""
    runs = _group_ridges(sequence.tokens)
    return ", ".join(f"{count}{token}" if count > 1 else token for token, count in runs)


def format_compact(sequence: Sequence) -> str:
    """Return the shortest text that holds all of `sequence`, such as `left 4r c 7r b / r e ?`."""
    code = format_code(sequence).replace(",", "")
    return f"{sequence.facing} {code}" if sequence.facing else code


def format_prose(sequence: Sequence) -> str:
    """Return `sequence` as English sentences, including the direction that the animal faces."""
    tokens = sequence.tokens
    sentences = [f"The tiger faces {sequence.facing}"] if sequence.facing else []
    if tokens and tokens[0] in MINUTIA_NAMES:
        sentences.append(f"The first stripe at the shoulder is {_format_count(tokens[0], 1)}")
        tokens = tokens[1:]
    skip_clause = ""
    for (token, count), (next_token, _) in itertools.pairwise([*_group_ridges(tokens), ("", 0)]):
        if token == "r" and next_token in MINUTIA_NAMES:
            skip_clause = f"Skip {_format_count(token, count)} to"
        elif token in MINUTIA_NAMES:
            sentences.append(f"{skip_clause or 'Then'} {_format_count(token, count)}")
            skip_clause = ""
        elif token == TURN_TOKEN:
            sentences.append("The path turns down and back on the lower row")
        else:
            sentences.append("A stretch is hidden")
    return " ".join(f"{sentence}." for sentence in sentences)


def parse_sequence(text: str) -> Sequence:
    """Parse `text`, which may be a short code, prose or a mix, in any case and spacing.

    Raises:
        ParseError: A word is unknown or misplaced.
        TigersynthError: The text is longer than `MAX_TEXT_LENGTH`, or contains no token.
    """
    if len(text) > MAX_TEXT_LENGTH:
        raise TigersynthError(
            f"a description holds at most {MAX_TEXT_LENGTH:,} characters, got {len(text):,}"
        )
    tokens: list[str] = []
    facing: Side | None = None
    count: _PendingCount | None = None
    word = ""
    for match in WORD_PATTERN.finditer(text):
        previous_word, word = word, unicodedata.normalize("NFKC", match.group()).casefold()
        word_tokens = _translate_word(word, previous_word, follows_count=bool(count))
        if word in NUMBER_WORDS or (word.isdecimal() and len(word) <= MAX_COUNT_DIGITS):
            if count and not (previous_word in TENS_WORDS and word in SMALL_NUMBER_WORDS[1:10]):
                raise count.create_error()
            number = NUMBER_WORDS[word] if word in NUMBER_WORDS else int(word)
            count = _PendingCount(number + (count.value if count else 0), match)
        elif count and word in COUNT_MODIFIERS:
            continue
        elif word_tokens is None:
            raise ParseError(match, _suggest_correction(word))
        elif count and word_tokens[:1] not in MINUTIA_NAMES:
            raise count.create_error()
        elif word in ("left", "right"):
            if facing not in (None, word):
                raise ParseError(match, f"the tiger already faces {facing}")
            facing = "left" if word == "left" else "right"
        elif word_tokens == TURN_TOKEN and TURN_TOKEN in tokens:
            if word != "lower":  # "turns down ... on the lower row" is one turn
                raise ParseError(match, "the scan path turns only once")
        elif word_tokens:
            if not count and word.endswith("s") and word[:-1] in MINUTIA_NAMES.values():
                raise ParseError(match, f'a plural needs a count, as in "four {word}"')
            repeat_count, count = count.value if count else 1, None
            if len(tokens) + repeat_count + len(word_tokens) - 1 > MAX_TOKEN_COUNT:
                raise ParseError(match, f"a sequence holds at most {MAX_TOKEN_COUNT} minutiae")
            # The count applies to the first letter: "4rc" is four ridges and one convergence.
            tokens += word_tokens[0] * repeat_count + word_tokens[1:]
    if count:
        raise count.create_error()
    if not tokens:
        raise TigersynthError('the description names no minutia. An example: "4r, c, 7r, b"')
    return Sequence(tuple(tokens), facing)


def _translate_word(word: str, previous_word: str, follows_count: bool) -> str | None:
    """Return the tokens that `word` denotes: "" for a stop word, and None for an unknown word."""
    if word in TOKEN_WORDS:
        return TOKEN_WORDS[word]
    if word in ("stripe", "stripes") and follows_count:
        return "r"
    if word == "stripe" and previous_word in ("a", "plain"):
        return "r"
    if word == "stripe" and previous_word in ("first", "next"):
        return ""
    if word in STOP_WORDS or word in ("left", "right"):
        return ""
    letters = re.fullmatch("x?([rbce]+)" if follows_count else "([rbce]+)", word)
    return letters[1] if letters else None


def _suggest_correction(word: str) -> str:
    vocabulary = [*TOKEN_WORDS, *NUMBER_WORDS]
    if suggestions := difflib.get_close_matches(word[:MAX_QUOTED_WORD_LENGTH], vocabulary, 1):
        return f'did you mean "{suggestions[0]}"?'
    return "expected a count, or a minutia: r, b, c, e or its name"


def _group_ridges(tokens: tuple[str, ...]) -> Iterator[tuple[str, int]]:
    """Yield (token, count) pairs. Consecutive ridges form one pair; other counts are 1."""
    for token, group in itertools.groupby(tokens):
        count = len(list(group))
        yield from [(token, count)] if token == "r" else [(token, 1)] * count


def _format_count(kind: str, count: int) -> str:
    """Return a phrase such as "an enclosure" or "four ridges"."""
    if count == 1:
        return f"{'an' if kind == 'e' else 'a'} {MINUTIA_NAMES[kind]}"
    number = SMALL_NUMBER_WORDS[count] if count < len(SMALL_NUMBER_WORDS) else count
    return f"{number} {MINUTIA_NAMES[kind]}s"
