"""Ranking of individuals by an ACE description. It uses the stored codes, and loads no model."""

from dataclasses import replace

import numpy as np

from reid.catalogue.database import Catalogue
from reid.catalogue.index import create_candidate, load_features
from reid.catalogue.reports import Candidate, IdentifyResult
from reid.catalogue.sides import apply_assigned_side
from synth.ace.alignment import score_alignments
from synth.ace.text import format_code, parse_sequence


def identify_text(catalogue: Catalogue, text: str, top_count: int) -> IdentifyResult:
    """Return the `top_count` individuals that best match the ACE code or prose `text`.

    The verdict is always "uncertain": no threshold is calibrated for descriptions by people.
    """
    query = parse_sequence(text)
    ace_codes, sequences, known_sides = [], [], []
    with catalogue.open_transaction(read_only=True):
        model_version = catalogue.get_model_version()
        images = [image for image in catalogue.list_images() if image.individual]
        for image in images:
            ace_code, features = load_features(catalogue, model_version, image)
            features = apply_assigned_side(features, image.assigned_side)
            ace_codes.append(ace_code)
            sequences.append(replace(parse_sequence(ace_code), facing=features.side))
            known_sides.append(features.known_side)
    scores = score_alignments(query, sequences)
    candidates: dict[str, Candidate] = {}
    for index in np.argsort(-scores, kind="stable").tolist():
        if len(candidates) == top_count or scores[index] == -np.inf:  # of the opposite side
            break
        candidate = create_candidate(images[index], scores[index], known_sides[index])
        candidate["ace"] = ace_codes[index]
        candidates.setdefault(candidate["identity"], candidate)
    return IdentifyResult(
        query=format_code(query),
        verdict="uncertain",
        matches=list(candidates.values()),
        side=query.facing,
        reason="a description only ranks candidates",
    )
