"""A shard's part of a run, computed in time proportional to that part and not to the run."""

import re
from dataclasses import dataclass
from typing import Self, override

from synth.common.errors import TigersynthError
from synth.runs.plan import Batch, Plan

MAX_SHARD_COUNT = 1_000_000
RENDER_STEPS = ("bakes", "pictures", "index")


@dataclass(frozen=True)
class Shard:
    """Part `index` of `count` parts of a render.

    A shard owns whole scenes. With more shards than scenes, consecutive shards divide the batches
    of one scene.
    """

    index: int = 0
    count: int = 1

    def __post_init__(self) -> None:
        """Validate `count` and `index`."""
        if not 1 <= self.count <= MAX_SHARD_COUNT:
            raise TigersynthError(
                f"the shard count must be from 1 to {MAX_SHARD_COUNT:,}, got {self.count}"
            )
        if not 0 <= self.index < self.count:
            raise TigersynthError(
                f"--shard {self}: shards count from 0, so the last is {self.count - 1}/{self.count}"
            )

    @override
    def __str__(self) -> str:
        return f"{self.index}/{self.count}"

    @classmethod
    def parse(cls, text: str) -> Self:
        """Return the shard that `text` specifies as "INDEX/COUNT"."""
        if not (match := re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)):
            raise TigersynthError(f'--shard must be I/N, such as 0/8, got "{text}"')
        return cls(int(match[1]), int(match[2]))

    def list_scenes(self, plan: Plan) -> list[int]:
        """Return the scenes of `plan` that only this shard bakes, omitting any without images."""
        start, stop = (
            -(-index * plan.scene_count // self.count)  # ceiling division
            for index in (self.index, self.index + 1)
        )
        return [scene for scene in range(start, stop) if plan.list_label_paths(scene)]

    def list_label_paths(self, plan: Plan) -> list[str]:
        """Return the relative path of the label file of each of this shard's batches in `plan`."""
        return [
            labels_path
            for scene, batch_slice in self._list_batch_slices(plan)
            for labels_path in plan.list_label_paths(scene)[batch_slice]
        ]

    def list_batches(self, plan: Plan) -> list[Batch]:
        """Return this shard's batches in `plan`."""
        return [
            batch
            for scene, batch_slice in self._list_batch_slices(plan)
            for batch in plan.list_scene_batches(scene)[batch_slice]
        ]

    def _list_batch_slices(self, plan: Plan) -> list[tuple[int, slice]]:
        """Return each scene that this shard works on, with the slice of its batches to render."""
        if self.count <= plan.scene_count:
            return [(scene, slice(None)) for scene in self.list_scenes(plan)]
        scene = ((self.index + 1) * plan.scene_count - 1) // self.count
        first_shard, stop_shard = (
            boundary * self.count // plan.scene_count for boundary in (scene, scene + 1)
        )
        return [(scene, slice(self.index - first_shard, None, stop_shard - first_shard))]
