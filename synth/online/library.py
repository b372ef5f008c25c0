"""The coats, gaits and background textures that batches are derived from, made in memory."""

import functools
from dataclasses import dataclass

import numpy as np

from synth.ace.sequence import MINUTIA_KINDS
from synth.body.model import Body
from synth.body.pose import ARCHETYPES, create_pose
from synth.body.tiger import build_tiger
from synth.coats.library import TemplateLibrary
from synth.coats.records import MinutiaRecord
from synth.coats.sampling import sample_designs
from synth.coats.stripe_map import paint_coat
from synth.coats.templates import KEYPOINT_ROLES
from synth.common.arrays import Array
from synth.common.parallel import MAX_THREADS, WorkerPool, count_available_cores
from synth.common.rng import create_rng
from synth.compositing.captions import KIND_BY_NAME
from synth.config.settings import AugmentationSettings
from synth.config.species import Species
from synth.online.backgrounds import generate_texture

MESH_EDGE_METRES = 0.02  # about a cell's half; the rendered mesh is finer
PIXELS_PER_METRE = 256
COATS_PER_PART, TEXTURES_PER_PART = 64, 16
MAX_MINUTIA_COUNT = 64


@dataclass(frozen=True)
class SourceLibrary:
    """Every sampled coat, pose and background is a random deformation and mixture of these."""

    body: Body
    stripe_masks: Array  # (coats, h, w) uint8 in the skin chart; 255 is stripe
    minutiae: Array  # (coats, MAX_MINUTIA_COUNT, 4) u, v, class or -1, and the u of the crossing
    joint_angles: Array  # (poses, J, 3) degrees
    textures: Array  # (textures, h, w) uint8


def build_source_library(species: Species, seed: int, part_count: int) -> SourceLibrary:
    """Return a library of `part_count` times COATS_PER_PART coats, with poses and textures."""
    body = build_tiger(species.chart, MESH_EDGE_METRES)
    create_builder = functools.partial(_PartBuilder, species, body, seed)
    with WorkerPool(create_builder, min(part_count, count_available_cores(), MAX_THREADS)) as pool:
        parts = list(pool.map_tasks("build_part", range(part_count)))
    return SourceLibrary(body, *(np.concatenate(arrays) for arrays in zip(*parts)))


class _PartBuilder:
    """Builds parts of a library in a worker process."""

    def __init__(self, species: Species, body: Body, seed: int) -> None:
        self._species, self._body, self._seed = species, body, seed
        # Derived, so that `generate` with the same seed yields none of the training coats.
        self._coat_seed = int(create_rng(seed, "source library").integers(2**62))
        self._templates = TemplateLibrary(self._coat_seed, AugmentationSettings())

    def build_part(self, part_index: int) -> list[Array]:
        """Return part `part_index` of each array of SourceLibrary, in the order of its fields."""
        rng, seed = create_rng(self._seed, "gaits", part_index), self._coat_seed + part_index
        coats = [
            paint_coat(design, self._species, self._templates, PIXELS_PER_METRE, seed)
            for design in sample_designs(seed, COATS_PER_PART, self._species)
        ]
        poses = [
            create_pose(self._body, name, None if name == "standing" else rng.random(), rng)
            for name in ARCHETYPES
        ]
        texture_indices = range(
            part_index * TEXTURES_PER_PART, (part_index + 1) * TEXTURES_PER_PART
        )
        return [
            np.stack([255 - coat.stripe_map for coat in coats]),
            np.stack([_encode_minutiae(coat.record["minutiae"] or []) for coat in coats]),
            np.stack([pose.joint_angles for pose in poses]),
            np.stack([generate_texture(self._seed, index) for index in texture_indices]),
        ]


def _encode_minutiae(records: list[MinutiaRecord]) -> Array:
    """Locate each minutia as a caption does: at the mean of its junctions, or at its crossing."""
    encoded = np.full((MAX_MINUTIA_COUNT, 4), -1, np.float32)
    for row, record in zip(encoded, records):
        kind = KIND_BY_NAME[record["type"]]
        roles = zip(record["keypoints"], KEYPOINT_ROLES[kind])
        points = [point for point, role in roles if role == "junction"] or [record["crossing"]]
        row[:2] = (np.mean(points, 0) + 0.5) / PIXELS_PER_METRE
        row[2] = record["row"] * len(MINUTIA_KINDS) + MINUTIA_KINDS.index(kind)
        row[3] = (record["crossing"][0] + 0.5) / PIXELS_PER_METRE
    return encoded
