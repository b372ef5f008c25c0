"""Checks of the names in the inputs of `enroll`, made before anything changes."""

import difflib

from reid.catalogue.database import Catalogue
from reid.catalogue.inputs import ImageInput
from reid.catalogue.names import check_case_collisions
from synth.common.errors import TigersynthError


def check_identities(catalogue: Catalogue, inputs: list[ImageInput]) -> None:
    """Raise TigersynthError if a name in `inputs` would create a false tiger, or join two."""
    enrolled_names = catalogue.get_individual_names()
    declared_inputs = [source for source in inputs if source.decision == "new" and source.identity]
    known_names = enrolled_names | catalogue.get_proposal_names()
    known_names |= {source.identity for source in declared_inputs if source.identity}
    for source in inputs:
        if source.decision in ("yes", "named") and source.identity not in known_names:
            raise TigersynthError(f"{source.location}: {_describe_unknown(source, enrolled_names)}")
    check_case_collisions(
        enrolled_names | {source.identity for source in inputs if source.identity}
    )

    for name in sorted(enrolled_names & {source.identity for source in declared_inputs}):
        sources = [source for source in declared_inputs if source.identity == name]
        images = catalogue.list_individual_images(name)
        enrolled_files = {image.file_hash for image in images} | {image.path for image in images}
        # If one of these files has the name already, the table is being enrolled again.
        if enrolled_files.isdisjoint(s.content_hash or str(s.path.absolute()) for s in sources):
            raise TigersynthError(
                f'{sources[0].location}: "{name}" is not new, because it is in the catalogue. '
                f'Write "{name}" alone as the decision, or choose another name'
            )


def _describe_unknown(source: ImageInput, enrolled_names: set[str]) -> str:
    name = source.identity or ""
    # A spreadsheet converts 007 to 7.
    if padded_name := next((known for known in enrolled_names if known.lstrip("0") == name), None):
        return (
            f'the decision names "{name}", but the catalogue has "{padded_name}". '
            "Format the column as text and restore the leading zeros"
        )
    names_by_key = {known.casefold(): known for known in enrolled_names}
    close_keys = difflib.get_close_matches(name.casefold(), names_by_key, n=1, cutoff=0.75)
    hint = f' Did you mean "{names_by_key[close_keys[0]]}"?' if close_keys else ""
    problem = (
        f'the decision accepts "{name}", which is not enrolled.'
        if source.decision == "yes"
        else f'decision "{name}" is not yes, no, new, not a tiger, unidentifiable, skip or the '
        "name of an enrolled tiger."
    )
    return f'{problem}{hint} To add a tiger of that name, write "new: {name}"'
