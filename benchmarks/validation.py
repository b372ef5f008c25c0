"""Validate a dense model in minutes, without ATRW's test set.

    python benchmarks/validation.py ATRW [--model shipped] [--suspects CSV] [--survey DIRECTORY]
        [--empty DIRECTORY] [--sections NAME...] [--cache DIRECTORY] [--failures JPEG]

identity  ATRW's training set, matched across pseudo-cameras. With --suspects, a table with the
          columns identity_a and identity_b, it is also scored without those pairs.
crops     Crops of that set in which no tiger is found, or none that is usable.
survey    The frames of --survey, whose truth.csv has the columns path, animal, infrared and width.
pasted    Crops pasted into the frames of --empty: small, cut by the edge, and two in a frame.
empty     The frames of --empty, in colour and as infrared, in which a tiger is reported.

Every value but a count is a percentage. By default, each section whose inputs are given runs.
"""

import argparse
import itertools
import json
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from reid.catalogue.extractor import MAX_IMAGE_SIDE_PIXELS, FeatureExtractor
from reid.data.pseudo_cameras import assign_pseudo_cameras
from reid.data.samples import Sample, hash_text
from reid.data.sources import open_dataset
from reid.dense.features import FlankFeatures
from reid.dense.matcher import Matcher
from reid.dense.matching import EXCLUDED_SCORE, Gallery
from reid.dense.quality import find_unusable_reason, is_doubtful_tiger
from reid.dense.thresholds import FALSE_MATCH_RATE
from reid.dense.trials import ImageLabels, Trials, mask_identity_pairs, search_across_cameras
from reid.evaluation.metrics import get_image_protocols, rank_queries
from reid.evaluation.open_set import measure_open_set
from reid.settings import BUNDLED_MODEL
from synth.common.arrays import Array
from synth.common.errors import TigersynthError
from synth.common.rng import create_rng
from synth.io.csv_files import read_csv
from synth.io.images import list_images, read_image, write_image
from synth.io.npz import read_npz, write_npz

type Rates = dict[str, float]

SECTION_OPTIONS = {  # the option that each section needs
    "identity": "atrw", "crops": "atrw", "survey": "survey", "pasted": "empty", "empty": "empty",
}  # fmt: skip
CROP_COUNT = 300
FRAME_BATCH_SIZE = 8
FRAME_SIZE_PIXELS = (MAX_IMAGE_SIDE_PIXELS, MAX_IMAGE_SIDE_PIXELS * 3 // 4)
# For each layout, the centre and the width of each tiger, as fractions of the frame's width.
PASTE_LAYOUTS = {
    **{f"{percent}% wide": [(0.5, percent / 100)] for percent in (40, 25, 15, 10, 8)},
    "a third cut by the edge": [(0.4 / 6, 0.4)],
    "two apart": [(0.27, 0.3), (0.73, 0.3)],
    "two overlapping": [(0.38, 0.3), (0.62, 0.3)],
}
FAILURE_COUNT, FAILURE_COLUMN_COUNT = 50, 3
TILE_SIZE_PIXELS = (220, 130)


@dataclass(frozen=True)
class CachedFeatures:
    """The serialised features of n images."""

    data: Array  # the concatenated blobs, as uint8
    ends: Array  # (n,) the offset at which each blob ends


@dataclass(frozen=True)
class Detection:
    """One tiger that the model reports in a frame."""

    centre: Array  # (2,) of its body, in pixels
    features: FlankFeatures


def load_features(
    extractor: FeatureExtractor, samples: list[Sample], cache_directory: Path | None
) -> list[FlankFeatures]:
    """Return the features of `samples`, cached under the hashes of the weights and the paths."""
    if not cache_directory:
        return extractor.model.extract_features(samples)
    paths_hash = hash_text(ascii([str(sample.path.absolute()) for sample in samples]))
    path = cache_directory / f"{extractor.version}-{paths_hash}.npz"
    if not path.exists():
        cache_directory.mkdir(parents=True, exist_ok=True)
        blobs = [flank.to_bytes() for flank in extractor.model.extract_features(samples)]
        data = np.frombuffer(b"".join(blobs), np.uint8)
        write_npz(path, CachedFeatures(data, np.cumsum([*map(len, blobs)])))
    cached = read_npz(path, CachedFeatures)
    return [FlankFeatures.from_bytes(b.tobytes()) for b in np.split(cached.data, cached.ends[:-1])]


def validate_identity(
    extractor: FeatureExtractor, samples: list[Sample], arguments: argparse.Namespace
) -> dict[str, Rates]:
    """Return the ranking and open-set rates of `samples`, and write any sheet of failures."""
    pairs_by_variant: dict[str, list[tuple[str, str]]] = {"labels as published": []}
    if arguments.suspects:
        rows = read_table(arguments.suspects, "identity_a", "identity_b")
        pairs_by_variant["without suspect pairs"] = [(first, second) for first, second in rows]
    samples = assign_pseudo_cameras(samples)
    features = load_features(extractor, samples, arguments.cache)
    labels = ImageLabels.from_samples(features, samples)
    gallery = Gallery(features, extractor.model.settings.network)
    query_indices = np.arange(0, len(samples), arguments.stride)
    results = search_across_cameras(gallery, labels, query_indices)
    trials = Trials.from_results(labels, query_indices, results)
    all_scores = gallery.create_score_function(results)(slice(None))

    report = {}
    for variant, pairs in pairs_by_variant.items():
        is_ignored = mask_identity_pairs(labels.identities, query_indices, pairs)
        scores = np.where(is_ignored, EXCLUDED_SCORE, all_scores)
        report[variant] = measure_ranking(scores, query_indices, samples, labels)
        report[variant] |= measure_open_set(trials.ignore_pairs(pairs), extractor.thresholds)
    if arguments.failures:
        write_image(arguments.failures, draw_failures(scores, query_indices, samples, labels))
    return report


def split_scores(scores: Array, query_indices: Array, labels: ImageLabels) -> tuple[Array, Array]:
    """Return (q, n) `scores` with only the genuine ones across cameras, and only the impostors."""
    is_genuine = labels.individuals[query_indices, None] == labels.individuals
    is_positive = is_genuine & (labels.cameras[query_indices, None] != labels.cameras)
    return np.where(is_positive, scores, -np.inf), np.where(is_genuine, -np.inf, scores)


def measure_ranking(
    scores: Array, query_indices: Array, samples: list[Sample], labels: ImageLabels
) -> Rates:
    """Return top-1, mAP and firm matches for the queries that another camera also captured.

    A firm match is correct, and above the score that 1% of those queries' best impostors reach.
    """
    genuine, impostor = (part.max(1) for part in split_scores(scores, query_indices, labels))
    is_known = np.isfinite(genuine)
    if not is_known.any():
        raise TigersynthError("no query has an image from another pseudo-camera. Lower --stride")
    queries = [samples[index] for index in query_indices]
    protocols = {"": get_image_protocols(samples)["strict_"]}
    mean_ap, top1, _ = np.nanmean(
        rank_queries(scores.__getitem__, queries, samples, protocols)[""], 0
    )
    firm_score = np.quantile(impostor[is_known], 1 - FALSE_MATCH_RATE)
    return {
        "queries": int(is_known.sum()),
        "top1": round(100 * top1, 1),
        "mAP": round(100 * mean_ap, 1),
        "firm": to_percentage((genuine > impostor.clip(firm_score))[is_known]),
    }


def draw_failures(
    scores: Array, query_indices: Array, samples: list[Sample], labels: ImageLabels
) -> Array:
    """Return a sheet of random top-1 failures: the query, the best wrong and the best right."""
    genuine, impostor = split_scores(scores, query_indices, labels)
    is_failure = np.isfinite(genuine.max(1)) & (genuine.max(1) <= impostor.max(1))
    rows = create_rng(0, "failures").permutation(np.flatnonzero(is_failure))[:FAILURE_COUNT]
    width, height = TILE_SIZE_PIXELS
    column_width = 3 * width + 10
    row_count = max(-(-len(rows) // FAILURE_COLUMN_COUNT), 1)
    sheet = np.zeros((row_count * height, FAILURE_COLUMN_COUNT * column_width, 3), np.uint8)
    for number, row in enumerate(rows):
        tiles = [
            draw_tile(samples[query_indices[row]], f"#{number + 1}"),
            draw_tile(samples[impostor[row].argmax()], f"wrong {impostor[row].max():.1f}"),
            draw_tile(samples[genuine[row].argmax()], f"right {genuine[row].max():.1f}"),
        ]
        top, left = np.multiply(divmod(number, FAILURE_COLUMN_COUNT), (height, column_width))
        sheet[top : top + height, left : left + 3 * width] = np.hstack(tiles)
    return sheet


def draw_tile(sample: Sample, caption: str) -> Array:
    """Return the RGB thumbnail of `sample`, captioned with `caption`, its identity and its name."""
    tile = cv2.resize(read_image(sample.path), TILE_SIZE_PIXELS, interpolation=cv2.INTER_AREA)
    tile[:16] //= 3
    text = f"{caption}  id {sample.identity}  {sample.path.stem}"
    return cv2.putText(tile, text, (2, 12), cv2.FONT_HERSHEY_SIMPLEX, 0.42, (255, 255, 0))


def detect_tigers(
    extractor: FeatureExtractor, images: Iterable[Array]
) -> Iterator[list[Detection]]:
    """Yield the detections in each of the RGB `images`."""
    for batch in itertools.batched(images, FRAME_BATCH_SIZE, strict=False):
        grey_images = [cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in batch]
        for animals in extractor.model.find_animals(grey_images):
            yield [Detection(p.body_box.mean(0), FlankFeatures.from_prediction(p)) for p in animals]


def summarise_detections(frames: Sequence[list[Detection]]) -> Rates:
    """Return how many of `frames` have any detection, a certain one, a usable one and several."""
    features = [[detection.features for detection in frame] for frame in frames]
    return {
        "count": len(frames),
        "found": to_percentage(map(bool, frames)),
        "certain": to_percentage(not all(map(is_doubtful_tiger, frame)) for frame in features),
        "usable": to_percentage(not all(map(find_unusable_reason, frame)) for frame in features),
        "several": to_percentage(len(frame) > 1 for frame in frames),
    }


def validate_crops(extractor: FeatureExtractor, samples: list[Sample]) -> Rates:
    """Return the detections in a random sample of crops, each of which shows a tiger."""
    indices = create_rng(0, "crops").permutation(len(samples))[:CROP_COUNT]
    frames = list(detect_tigers(extractor, (read_frame(samples[i].path) for i in indices)))
    return {**summarise_detections(frames), "count called no tiger": frames.count([])}


def validate_survey(extractor: FeatureExtractor, survey_directory: Path) -> dict[str, Rates]:
    """Return the detections in a survey's frames, by the tiger's width in pixels and by light."""
    rows = read_table(survey_directory / "truth.csv", "path", "animal", "infrared", "width")
    rows.sort(key=lambda row: (not row[1], int(row[3]), row[2]))
    images = (read_frame(survey_directory / row[0]) for row in rows)
    groups = defaultdict[str, list[list[Detection]]](list)
    for (_, animal, infrared, width), frame in zip(rows, detect_tigers(extractor, images)):
        light = "infrared" if int(infrared) else "day"
        for name in ("tigers", light, f"{width} pixels, {light}") if animal else ("empty",):
            groups[name].append(frame)
    return {name: summarise_detections(frames) for name, frames in groups.items()}


def validate_empty(extractor: FeatureExtractor, paths: list[Path]) -> dict[str, Rates]:
    """Return the detections in the empty frames at `paths`, as they are and as infrared."""
    rng = create_rng(0, "empty")
    variants = {
        "as captured": map(read_frame, paths),
        "infrared": (simulate_infrared(read_frame(path), rng) for path in paths),
    }
    return {
        name: summarise_detections(list(detect_tigers(extractor, images)))
        for name, images in variants.items()
    }


def validate_pasted(
    extractor: FeatureExtractor, samples: list[Sample], background_paths: list[Path], count: int
) -> dict[str, Rates]:
    """Return, for each of PASTE_LAYOUTS, the pasted tigers that are found and identified.

    One crop of each of `count` individuals is enrolled and pasted. Every other frame is infrared.
    The crops depend on the data alone, so that the rates of two models are comparable.
    """
    shuffled = [samples[index] for index in create_rng(0, "pasted").permutation(len(samples))]
    selected = list({sample.individual: sample for sample in shuffled}.values())[:count]
    crops = [read_image(sample.path) for sample in selected]
    matcher: Matcher[int] = extractor.create_matcher()
    matcher.add(extractor.model.extract_features(selected), range(len(selected)))
    backgrounds = [
        cv2.resize(read_frame(path), FRAME_SIZE_PIXELS) for path in background_paths[: len(crops)]
    ]
    report = {}
    for name, layout in PASTE_LAYOUTS.items():
        outcomes, extra_count = [], 0
        for frame_index in range(len(crops)):
            image = backgrounds[frame_index % len(backgrounds)].copy()
            labels = [(frame_index + offset) % len(crops) for offset in range(len(layout))]
            boxes = [paste_crop(image, crops[label], *at) for label, at in zip(labels, layout)]
            if frame_index % 2:
                image = simulate_infrared(image, create_rng(0, name, frame_index))
            (detections,) = detect_tigers(extractor, [image])
            for label, box in zip(labels, boxes):
                outcomes.append(identify_pasted(matcher, pop_detection(detections, box), label))
            extra_count += len(detections)
        rates = zip(("found", "usable", "top1", "match"), map(to_percentage, zip(*outcomes)))
        report[name] = {"count": len(outcomes), **dict(rates), "count of extra boxes": extra_count}
    return report


def paste_crop(image: Array, crop: Array, centre_fraction: float, width_fraction: float) -> Array:
    """Blend `crop` into `image` in place, with soft edges, and return its (2, 2) corners."""
    frame_size = np.array(image.shape[1::-1])
    width = round(width_fraction * frame_size[0])
    height = min(round(width * crop.shape[0] / crop.shape[1]), round(0.75 * frame_size[1]))
    crop = cv2.resize(crop, (width, height), interpolation=cv2.INTER_AREA)
    edge_distances = [np.minimum(np.arange(n), np.arange(n)[::-1]) for n in (height, width)]
    alpha = (np.minimum.outer(*edge_distances) / (0.03 * width)).clip(max=1)
    corner = ((centre_fraction, 0.58) * frame_size - (width / 2, height / 2)).round().astype(int)
    box = np.array([corner, np.add(corner, (width, height))]).clip(0, frame_size)
    source = tuple(slice(*bounds) for bounds in (box - corner).T[::-1])
    region = image[box[0, 1] : box[1, 1], box[0, 0] : box[1, 0]]
    region[:] = region + alpha[source][..., None] * (crop[source].astype(float) - region)
    return box


def pop_detection(detections: list[Detection], box: Array) -> Detection | None:
    """Remove and return the detection nearest to the centre of (2, 2) `box`, if it is inside."""
    offsets = [np.abs((d.centre - box.mean(0)) / np.ptp(box, axis=0)).max() for d in detections]
    return detections.pop(np.argmin(offsets)) if min(offsets, default=1) < 0.5 else None


def identify_pasted(
    matcher: Matcher[int], detection: Detection | None, label: int
) -> tuple[bool, bool, bool, bool]:
    """Return whether a tiger was found, is usable, ranks `label` first, and also gets "match"."""
    result = matcher.identify([detection.features] if detection else [])
    is_first = bool(result.matches) and result.matches[0].label == label
    is_usable = result.verdict not in ("no tiger", "unusable")
    return bool(detection), is_usable, is_first, is_first and result.verdict == "match"


def simulate_infrared(image: Array, rng: np.random.Generator) -> Array:
    """Return RGB `image` in grey, with pale orange fur, less contrast, motion blur and noise."""
    grey = cv2.blur(image.astype(np.float32) @ np.float32([0.8, 0.2, 0]), (5, 1))
    grey = 40 + 0.7 * grey + 5 * rng.standard_normal(grey.shape, np.float32)
    return cv2.cvtColor(grey.clip(0, 255).astype(np.uint8), cv2.COLOR_GRAY2RGB)


def read_frame(path: Path) -> Array:
    """Return the RGB image at `path`, at the size at which the commands read it."""
    return read_image(path, MAX_IMAGE_SIDE_PIXELS)


def read_table(path: Path, *columns: str) -> list[list[str]]:
    """Return the cells of `columns` in each row of the table at `path`."""
    aliases = {column: [column.replace("_", "")] for column in columns}
    return [[row[column] for column in columns] for row in read_csv(path, aliases, columns)]


def to_percentage(flags: Iterable[bool]) -> float:
    """Return the percentage of `flags` that are true, to one decimal."""
    return round(100 * float(np.mean(list(flags))), 1)


def parse_arguments() -> argparse.Namespace:
    """Return the command line, with `sections` set to those that will run."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("atrw", type=Path)
    parser.add_argument("--model", default=BUNDLED_MODEL)
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--sections", nargs="+", choices=SECTION_OPTIONS)
    parser.add_argument("--suspects", type=Path, help="pairs of identities that may be one flank")
    parser.add_argument("--survey", type=Path, help="a survey with a truth.csv")
    parser.add_argument("--empty", type=Path, help="frames with no animal, unseen in training")
    parser.add_argument("--cache", type=Path, help="keeps the identity section's features")
    parser.add_argument("--failures", type=Path, help="the image to draw top-1 failures in")
    parser.add_argument("--stride", type=int, default=1, help="query with every so many images")
    parser.add_argument("--pasted", type=int, default=20, help="frames per layout")
    arguments = parser.parse_args()
    available = [name for name, option in SECTION_OPTIONS.items() if getattr(arguments, option)]
    arguments.sections = arguments.sections or available
    for name in arguments.sections:
        if name not in available:
            parser.error(f"the section {name} needs --{SECTION_OPTIONS[name]}")
    if arguments.failures and "identity" not in arguments.sections:
        parser.error("--failures needs the section identity")
    for option, minimum in (("stride", 1), ("pasted", 2)):
        if (value := getattr(arguments, option)) < minimum:
            parser.error(f"--{option} must be at least {minimum}, got {value}")
    return arguments


def main() -> None:
    """Parse the command line and print the report as JSON."""
    arguments = parse_arguments()
    extractor = FeatureExtractor(arguments.model, arguments.gpu)
    samples = open_dataset(arguments.atrw).get_split("train")
    empty_paths = list_images(arguments.empty) if arguments.empty else []
    if arguments.empty and not empty_paths:
        raise TigersynthError(f"--empty {arguments.empty} contains no images")
    sections = {
        "identity": lambda: validate_identity(extractor, samples, arguments),
        "crops": lambda: validate_crops(extractor, samples),
        "survey": lambda: validate_survey(extractor, arguments.survey),
        "pasted": lambda: validate_pasted(extractor, samples, empty_paths, arguments.pasted),
        "empty": lambda: validate_empty(extractor, empty_paths),
    }
    start_time = time.perf_counter()
    report = {name: sections[name]() for name in arguments.sections}
    seconds = round(time.perf_counter() - start_time)
    print(json.dumps({"model": extractor.version, **report, "seconds": seconds}, indent=1))


if __name__ == "__main__":
    try:
        main()
    except TigersynthError as error:
        raise SystemExit(f"error: {error}") from error
