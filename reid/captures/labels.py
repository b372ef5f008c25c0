"""Unique labels for users' names, in formats that restrict their characters."""

import itertools
import re
from collections.abc import Iterable

# R splits fields at white space and commas, and gives these characters a meaning. secr also
# reserves the underscore, and a season's label is part of a file name.
UNSAFE_CHARACTERS = re.compile(r"""[\s\x00-\x1f#'"`,/\\_:*?<>|]+""")
RESERVED_LABELS = ("NA", "NONE")  # R's missing value, and secr's animal for "no captures"
MAX_LABEL_LENGTH = 60


def create_labels(names: Iterable[str]) -> dict[str, str]:
    """Return a label for each name that is safe in R and in a file name.

    Labels differ even if case is ignored. A name that is already safe is its own label, unless
    another name differs from it only in case.
    """

    def replace_unsafe(name: str) -> str:
        return UNSAFE_CHARACTERS.sub("-", name)[:MAX_LABEL_LENGTH]

    labels, used_keys = {}, {label.casefold() for label in RESERVED_LABELS}
    for name in sorted(set(names), key=lambda name: (replace_unsafe(name) != name, name)):
        stem = replace_unsafe(name)
        candidates = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        labels[name] = next(label for label in candidates if label.casefold() not in used_keys)
        used_keys.add(labels[name].casefold())
    return labels
