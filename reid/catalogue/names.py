"""The names of individuals: validating the user's, and generating unused ones."""

import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator

from reid.catalogue.database import Catalogue
from reid.data.samples import normalise_name
from synth.common.errors import TigersynthError
from synth.common.schema import normalise_keyword

MAX_NAME_LENGTH = 200
# What people write where they do not know the individual. A number may follow, as in "unknown 2".
PLACEHOLDER_PATTERN = re.compile(
    r"(n ?a|nan|none|null|nil|unk|unkn?own|unid|unidentified|unidentifiable|unnamed|unsorted|unsure"
    r"|not sure|uncertain|undetermined|unclear|not known|not identified|no id|no name|tbd|tbc)"
    r"( (tigers?|individuals?|animals?))?( ?\d+)?|"
)


def is_placeholder(text: str) -> bool:
    """Return whether `text`, such as "NA", "unknown" or "?", stands for no value."""
    words = re.sub(r"[\W_]+", " ", normalise_keyword(text)).strip()
    has_symbol = any(unicodedata.category(character) == "So" for character in text)
    return bool(PLACEHOLDER_PATTERN.fullmatch(words)) and not has_symbol


def validate_name(name: str) -> str:
    """Return `name` with normalised whitespace and accents.

    Raises:
        TigersynthError: If it is empty, too long or contains a control character.
    """
    name = normalise_name(name)
    has_control_character = "Cc" in map(unicodedata.category, name)
    if not 0 < len(name) <= MAX_NAME_LENGTH or has_control_character:
        raise TigersynthError(
            f"a name must have 1 to {MAX_NAME_LENGTH} printable characters, got {name[:40]!r}"
        )
    return name


def validate_new_name(name: str) -> str:
    """Return `name` as `validate_name` does, but also raise if it is a placeholder."""
    name = validate_name(name)
    if is_placeholder(name):
        raise TigersynthError(
            f'"{name}" is a placeholder, which would count as one tiger. Give a real name'
        )
    return name


def check_case_collisions(names: Iterable[str]) -> None:
    """Raise TigersynthError if two `names` differ only in case: one tiger would count twice."""
    spelling_by_key: dict[str, str] = {}
    for name in sorted(names):
        first_spelling = spelling_by_key.setdefault(name.casefold(), name)
        if first_spelling != name:
            raise TigersynthError(
                f'the names "{first_spelling}" and "{name}" differ only in case. Use one spelling'
            )


def generate_unused_names(catalogue: Catalogue, prefix: str) -> Iterator[str]:
    """Return an iterator over the names "`prefix`-N" that no image has or has had."""
    used_names = {name.casefold() for name in catalogue.get_used_names()}
    names = (f"{prefix}-{number}" for number in itertools.count(1))
    return (name for name in names if name not in used_names)
