"""The minutia library: augmented templates, each generated on first use."""

from collections.abc import Sequence

import cv2

from synth.ace.sequence import MINUTIA_NAMES
from synth.coats.cutouts import trace_template_topology
from synth.coats.templates import Template, sample_template
from synth.coats.warps import augment_template
from synth.common.errors import TigersynthError
from synth.common.rng import create_rng
from synth.config.settings import AugmentationSettings

TEMPLATES_PER_KIND = 160  # ordered from thinnest to thickest
MAX_AUGMENTATION_ATTEMPTS = 100


class TemplateLibrary:
    """A deterministic, lazily generated set of `TEMPLATES_PER_KIND` templates of each kind."""

    def __init__(
        self, seed: int, augmentation: AugmentationSettings, cutouts: Sequence[Template] = ()
    ) -> None:
        """Create an empty library.

        Args:
            seed: The run's seed.
            augmentation: The limits of the random warps.
            cutouts: The user's templates, which replace the procedural ones of the same kind.
        """
        self._seed, self._augmentation, self._cutouts = seed, augmentation, cutouts
        self._cache: dict[tuple[str, int], Template] = {}

    def get_template(self, kind: str, index: int) -> Template:
        """Return template number `index` of `kind`, cropped to the stripe's bounding box."""
        if (kind, index) not in self._cache:
            self._cache[kind, index] = self._generate_template(kind, index)
        return self._cache[kind, index]

    def _generate_template(self, kind: str, index: int) -> Template:
        rng = create_rng(self._seed, "library", kind, index)
        cutouts = [cutout for cutout in self._cutouts if cutout.kind == kind]
        for _ in range(MAX_AUGMENTATION_ATTEMPTS):
            if cutouts:
                source = cutouts[rng.integers(len(cutouts))]
            else:
                source = sample_template(kind, index / TEMPLATES_PER_KIND, rng)
            template = augment_template(source, self._augmentation, rng)
            topology = trace_template_topology(template.stripe_mask)
            if topology and topology.kind == kind:
                x, y, width, height = cv2.boundingRect(template.stripe_mask)
                stripe_mask = template.stripe_mask[y : y + height, x : x + width].copy()
                return Template(kind, stripe_mask, template.keypoints - (x, y))
        raise TigersynthError(
            f"no {MINUTIA_NAMES[kind]} template kept its topology in {MAX_AUGMENTATION_ATTEMPTS} "
            "augmentation attempts. Use thicker templates, or lower the values in "
            "[generate.augmentation]"
        )
