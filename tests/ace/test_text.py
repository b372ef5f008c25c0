import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from synth.ace.sequence import Sequence
from synth.ace.text import (
    NUMBER_WORDS,
    STOP_WORDS,
    TOKEN_WORDS,
    ParseError,
    format_code,
    format_prose,
    parse_sequence,
)
from synth.common.errors import TigersynthError

ROWS = st.lists(st.sampled_from("rrrrbce?"), max_size=40)
SEQUENCES = st.builds(
    lambda upper, lower, facing: Sequence((*upper, "/", *lower), facing),
    ROWS,
    ROWS,
    st.sampled_from([None, "left", "right"]),
)


@given(SEQUENCES)
def test_code_and_prose_round_trip(sequence):
    assert parse_sequence(format_code(sequence)).tokens == sequence.tokens
    assert parse_sequence(format_prose(sequence)) == sequence
    assert parse_sequence(format_prose(sequence).upper().replace(" ", " \n")) == sequence


@pytest.mark.parametrize(
    "text",
    [
        "4r, c, 2r, b",
        "4R;C;RR;B",
        " 4 r c 2 r b. ",
        "rrrrcrrb",
        "4rc2rb",
        "skip 4 stripes to a convergence, then a stripe, one more stripe and a bifurcation",
        "4r-c-2r-b",
        "4 x r, c, 2xr, b",
        "４ｒ，ｃ，２ｒ，ｂ",
        "4r -> c -> 2r -> b",
        "Four ridges, then a convergence; skip two plain ridges to a bifurcation.",
    ],
)
def test_spelling_variants_parse_to_the_same_tokens(text):
    assert "".join(parse_sequence(text).tokens) == "rrrrcrrb"


def test_example_from_the_paper_is_parsed():
    assert (
        format_code(parse_sequence("4r, c, 7r, b, r, e, r, c, rr, e"))
        == "4r, c, 7r, b, r, e, r, c, 2r, e"
    )


def test_lower_row_is_parsed_as_the_turn():
    assert format_code(parse_sequence("Upper row: 4r, c. Lower row: e, r")) == "4r, c, /, e, r"


def test_compound_number_words_are_summed():
    assert format_code(parse_sequence("twenty-three ridges")) == "23r"


def test_prose_states_facing_first_stripe_skips_and_turn():
    assert format_prose(Sequence(tuple("rrrc?/e"), "left")) == (
        "The tiger faces left. The first stripe at the shoulder is a ridge. Skip two ridges to a "
        "convergence. A stretch is hidden. The path turns down and back on the lower row. "
        "Then an enclosure."
    )


@pytest.mark.parametrize(
    ("text", "word"),
    [
        ("4r, bifurcaton, 2r", "bifurcaton"),
        ("4r, q", "q"),
        ("skip four to a bifurcation", "four"),
        ("b, then ridges, then c", "ridges"),
        ("r x 4 b", "x"),
        ("2r, 7", "7"),
        ("r4, c", "4"),
        ("3 4 r", "3"),
        ("3-4 ridges", "3-4"),
        ("2.5r", "2.5"),
        ("b, -2r", "-2"),
        ("not a ridge", "not"),
        ("9999r", "r"),
        ("faces left, faces right, r", "right"),
    ],
)
def test_parse_error_reports_the_word_and_its_position(text, word):
    with pytest.raises(ParseError) as error:
        parse_sequence(text)
    assert (error.value.word, error.value.start) == (word, text.rindex(word))
    assert f"{word!r} at character {text.rindex(word) + 1}" in str(error.value)


VOCABULARY = sorted(
    {*TOKEN_WORDS, *NUMBER_WORDS, *STOP_WORDS, *"rbce0149 x-²٣\n\0\udc80", "stripe", "left", "499"}
)
RANDOM_PHRASES = st.builds(
    str.join, st.sampled_from(["", " "]), st.lists(st.sampled_from(VOCABULARY), max_size=8)
)


@settings(max_examples=2000)
@given(st.text(max_size=30) | st.text("rbce0123456789 ,/?x-.²٣", max_size=30) | RANDOM_PHRASES)
def test_arbitrary_text_round_trips_or_raises_a_one_line_error(text):
    try:
        sequence = parse_sequence(text)
    except TigersynthError as error:
        assert "\n" not in str(error)
    else:
        assert parse_sequence(format_code(sequence)).tokens == sequence.tokens
        assert parse_sequence(format_prose(sequence)) == sequence


@pytest.mark.parametrize(
    "text", ["501r", "r" * 501, "b " * 10**6, "9" * 19_000 + "r", "e" * 19_000], ids=len
)
def test_text_over_a_length_limit_is_rejected(text):
    with pytest.raises(TigersynthError, match=r"at most|cannot read"):
        parse_sequence(text)
