"""The HTML report: one self-contained page on which the user can verify each match."""

import base64
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

import jinja2

from reid.catalogue.database import Catalogue, ImageRecord
from reid.catalogue.extractor import AnimalCrop, FeatureExtractor
from reid.catalogue.index import read_flank_features
from reid.catalogue.inputs import ImageInput
from reid.catalogue.pair_figure import PairFigure, build_pair_figure
from reid.catalogue.reindex import load_crop
from reid.catalogue.reports import Candidate, IdentifyResult
from reid.dense.verification import MATCHING_PARAMETERS, find_correspondences
from synth.common.arrays import Array
from synth.io.assets import get_asset_path
from synth.io.images import encode_image

MAX_ILLUSTRATED_QUERY_COUNT = 300  # each adds about 0.5 MB
MAX_CANDIDATE_COUNT = 3
JPEG_QUALITY = 85
ILLUSTRATED_VERDICTS = ("uncertain", "new", "match")  # in page order: most need for review first


@dataclass(frozen=True)
class CandidateFigure:
    """The template's data for one candidate of one query."""

    candidate: Candidate
    record: ImageRecord
    crop: Array  # (height, width, 3) RGB bytes
    pair: PairFigure | None  # None for a text query


@dataclass(frozen=True)
class QuerySection:
    """The template's data for one illustrated query."""

    result: IdentifyResult
    query_crop: AnimalCrop | None  # None for a text query
    figures: list[CandidateFigure]


def render_html_report(
    catalogue: Catalogue,
    extractor: FeatureExtractor,
    inputs: list[ImageInput],
    results: list[list[IdentifyResult]],
) -> bytes:
    """Return the report as UTF-8, with its images embedded.

    Args:
        catalogue: The source of the candidates' crops.
        extractor: Extracts the illustrated inputs again, since `results` hold no features.
        inputs: The queries; empty for a text query.
        results: The result of each animal of each query.
    """
    results_by_key = {
        (input_index, animal_index): result
        for input_index, input_results in enumerate(results)
        for animal_index, result in enumerate(input_results)
    }
    illustrated_keys = [
        key
        for verdict in ILLUSTRATED_VERDICTS
        for key, result in results_by_key.items()
        if result["verdict"] == verdict
    ][:MAX_ILLUSTRATED_QUERY_COUNT]
    illustrated_results = [results_by_key.pop(key) for key in illustrated_keys]

    query_crops: Iterable[AnimalCrop | None] = [None]
    if inputs:
        batches = extractor.extract_batches([inputs[index] for index, _ in illustrated_keys])
        query_crops = (
            extraction.animals[animal_index].crop()
            if animal_index < len(extraction.animals)
            else None
            for extraction, (_, animal_index) in zip(chain.from_iterable(batches), illustrated_keys)
        )
    html = _load_template().render(
        sections=_generate_sections(catalogue, extractor, illustrated_results, query_crops),
        listed_results=list(results_by_key.values()),
    )
    return html.encode(errors="replace")


def _generate_sections(
    catalogue: Catalogue,
    extractor: FeatureExtractor,
    results: list[IdentifyResult],
    query_crops: Iterable[AnimalCrop | None],
) -> Iterator[QuerySection]:
    """Yield the sections lazily, so that only one batch of decoded images is in memory."""
    parameters = MATCHING_PARAMETERS[extractor.model.settings.network]
    for result, query_crop in zip(results, query_crops, strict=True):
        figures = []
        for candidate in result["matches"][:MAX_CANDIDATE_COUNT]:
            image = catalogue.get_image(candidate["photo_id"])
            crop = load_crop(catalogue, image.image_id)
            pair = None
            if query_crop:
                features = read_flank_features(catalogue, [image], extractor.version)
                correspondences = find_correspondences(query_crop.features, features, parameters)
                pair = build_pair_figure(query_crop, AnimalCrop(crop, features[0]), correspondences)
            figures.append(CandidateFigure(candidate, image, crop, pair))
        yield QuerySection(result, query_crop, figures)


def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["data_url"] = _encode_data_url
    return environment.from_string(get_asset_path("report.html").read_text("utf-8"))


def _encode_data_url(image: Array) -> str:
    jpeg = encode_image(image, quality=JPEG_QUALITY)
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"
