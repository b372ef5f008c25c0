"""The PHOTOS argument: files, directories and tables."""

import re
from pathlib import Path

from reid.catalogue.input_tables import read_table_inputs
from reid.catalogue.inputs import ImageInput
from reid.catalogue.names import is_placeholder, validate_name
from synth.ace.sequence import Side
from synth.common.errors import TigersynthError
from synth.io.csv_files import TABLE_SUFFIXES
from synth.io.images import list_media

FLANK_DIRECTORY_PATTERN = re.compile(r"(l|r|left|right)(?:[ _-]*(?:flank|side)s?)?", re.IGNORECASE)
# What cameras and surveys call directories. As an individual's name, each would be a false tiger.
SURVEY_DIRECTORY_PATTERN = re.compile(
    r"dcim|avchd|mp_root|private|[1-9]\d\d(?!\d{5})[a-z_][a-z\d_]{4}"  # as in 100EK113
    r"|(.*[\d _-])?cam(era)?[ _#-]*([a-d]|\d+[a-z]?|left|right)"
    r"|(station|stn|site|grid|trap|location|s|sd|card|season|session)[ _#-]*\d+[a-z]?"
    r"|20\d\d([ _.-]?\d\d){2}|blanks?|empty|tigers?|photos?|images?|videos?",
    re.IGNORECASE,
)


def collect_inputs(sources: list[Path], use_identities: bool) -> list[ImageInput]:
    """Return an input for each file that `sources` name.

    Args:
        sources: Image or video files, directories, and CSV or .xlsx tables.
        use_identities: Whether to read identities from subdirectory names and from a table's
            `identity` or `decision` column.
    """
    if not sources:
        raise TigersynthError("PHOTOS is empty. Name an image, a directory or a CSV file")
    inputs = []
    for source in sources:
        if source.is_dir():
            inputs += [
                _create_named_input(source, path)
                if use_identities
                else ImageInput(path, root=source)
                for path in list_media(source)
            ]
        elif not source.is_file():
            raise TigersynthError(f"no such file or directory: {source}")
        elif source.suffix.lower() in TABLE_SUFFIXES:
            inputs += read_table_inputs(source, use_identities)
        else:
            inputs.append(ImageInput(source, root=source.parent))
    return inputs


def _create_named_input(root: Path, path: Path) -> ImageInput:
    """Return the input of `path`, which is ROOT/FILE, ROOT/NAME/FILE or ROOT/NAME/FLANK/FILE.

    Raises:
        TigersynthError: If its directories may be those of a card, a survey or a reserve.
    """
    names = path.relative_to(root).parts[:-1]
    if not names:
        return ImageInput(path, root=root)
    name, *subdirectories = names
    if is_placeholder(name):
        return ImageInput(path)
    if survey_name := next(filter(SURVEY_DIRECTORY_PATTERN.fullmatch, names), None):
        raise TigersynthError(
            f'{path.parent}: "{survey_name}" looks like a directory of a card or a survey, so '
            f'"{name}" is not enrolled as a tiger. Run: tigersynth survey CATALOGUE {root}. '
            "If it is a tiger's name, enroll its directory with --name"
        )
    if _parse_side(name):
        raise TigersynthError(
            f'{root / name}: "{name}" is a flank, not a tiger. Enroll the directory that has a '
            "subdirectory for each tiger, or give --name"
        )
    side = _parse_side(subdirectories[0]) if len(subdirectories) == 1 else None
    if subdirectories and not side:
        raise TigersynthError(
            f'{path.parent}: the tiger could be "{name}" or "{subdirectories[0]}". For the second, '
            f"run: tigersynth enroll CATALOGUE {root / name}. For the first, add --name to that. "
            "For camera-trap directories, use tigersynth survey"
        )
    return ImageInput(path, validate_name(name), side=side)


def _parse_side(directory_name: str) -> Side | None:
    if not FLANK_DIRECTORY_PATTERN.fullmatch(directory_name):
        return None
    return "left" if directory_name[0] in "lL" else "right"
