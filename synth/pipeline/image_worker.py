"""The "pictures" step of a render: compose each batch's images, and write them and their labels."""

from synth.baking.bake import Bake
from synth.common.rng import create_rng
from synth.compositing.compositor import Composite, Compositor, ShadeFunction
from synth.compositing.labels import ImageLabels
from synth.io.atomic import write_in_background
from synth.io.images import write_image
from synth.io.json_files import write_json
from synth.io.npz import read_npz
from synth.pipeline.resources import RenderResources, RenderWorker
from synth.runs.directory import format_view_path
from synth.runs.plan import Batch, ImageKey, is_left_flank
from synth.runs.records import LabelRecord
from synth.scenes.camera import CAMERA_COUNT


def compose_view(
    resources: RenderResources,
    compositor: Compositor,
    shade_function: ShadeFunction,
    scene: int,
    identity: int,
    view: int,
) -> Composite:
    """Return the image, mask and labels of one view of an individual.

    Args:
        resources: The run's coats and backgrounds.
        compositor: The compositor for the bake of `scene`.
        shade_function: The `shade_coat` method of a `Shader` or `PathTracer` for that bake.
        scene: The scene, which determines the candidate backgrounds.
        identity: The individual.
        view: The view index. With `identity`, it seeds every random choice.
    """
    rng = create_rng(resources.seed, "picture", identity, view)
    light_kind = resources.plan.get_light_kind(ImageKey(identity, view))
    split = resources.plan.get_scene_split(scene)
    background = resources.backgrounds.sample_background(scene, split, light_kind, rng)
    coat = resources.load_coat_input(identity, compositor.bake)
    return compositor.compose_image(coat, shade_function, background, rng, light_kind)


class ImageWorker(RenderWorker):
    """The state of a pool process that writes images, masks and label files."""

    def write_batch(self, batch: Batch) -> int:
        """Write the images and masks of `batch`, then its label file. Return the image count."""
        resources, run, settings = self.resources, self.resources.run, self.resources.settings
        bake = read_npz(run.get_bake_path(batch.scene), Bake)
        bake_shader = None if settings.exact else resources.create_shader(bake)
        compositor = resources.create_compositor(bake)
        records = []
        with write_in_background() as submit:
            for identity, view in batch.images:
                shader = bake_shader or resources.create_path_tracer(
                    batch.scene, bake, settings.exact_samples, identity, view
                )
                composite = compose_view(
                    resources, compositor, shader.shade_coat, batch.scene, identity, view
                )
                record = self._build_label_record(batch, bake, identity, view, composite.labels)
                image_path, mask_path = run.root / record["path"], run.root / record["mask"]
                submit(write_image, image_path, composite.image, composite.jpeg_quality)
                submit(write_image, mask_path, composite.mask)
                records.append(record)
        write_json(run.root / batch.labels_path, records)
        return len(records)

    def _build_label_record(
        self, batch: Batch, bake: Bake, identity: int, view: int, labels: ImageLabels
    ) -> LabelRecord:
        # A mirrored image shows the view of the corresponding camera on the opposite flank.
        camera_offset = CAMERA_COUNT // 2 if labels["mirrored"] else 0
        return {
            "image_id": identity * self.resources.settings.views + view,
            "identity": identity,
            "animal": self.resources.plan.get_animal(identity),
            "path": format_view_path("images", identity, view, ".jpg"),
            "mask": format_view_path("masks", identity, view, ".png"),
            "split": batch.split,
            "orientation": "left" if is_left_flank(identity) else "right",
            "camera": (batch.scene + camera_offset) % CAMERA_COUNT,
            "pose": bake.pose,
            "scene": batch.scene,
            **labels,
        }
