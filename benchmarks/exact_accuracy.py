"""Compare a retrieval model's accuracy on the same test images, shaded and path traced.

    python benchmarks/exact_accuracy.py RUN MODEL DIRECTORY [--samples 128]

Each test individual contributes one image, in a scene that the model did not train on, and that
image's caption is its query. The images are kept in DIRECTORY, so the script can resume.
"""

import argparse
import dataclasses
import json
from pathlib import Path

from reid.data.synthetic import read_run_dataset
from reid.evaluation.evaluate import score_samples
from reid.storage.model_directory import ModelDirectory
from synth.baking.bake import Bake
from synth.io.images import write_image
from synth.io.npz import read_npz
from synth.pipeline.image_worker import compose_view
from synth.pipeline.resources import RenderResources

RENDER_MODES = ("shaded", "exact")
VIEW_INDEX = 0


def write_test_images(
    resources: RenderResources, output_directory: Path, sample_count: int
) -> None:
    """Write each missing MODE/IDENTITY.jpg, tracing `sample_count` samples per pixel."""
    for batch in resources.plan.list_batches():
        if batch.split != "test":
            continue
        bake = read_npz(resources.run.get_bake_path(batch.scene), Bake)
        shader, compositor = resources.create_shader(bake), resources.create_compositor(bake)
        for identity in (image.identity for image in batch.images if image.view == VIEW_INDEX):
            for mode in RENDER_MODES:
                path = output_directory / mode / f"{identity}.jpg"
                if path.exists():
                    continue
                shade_coat = shader.shade_coat
                if mode == "exact":
                    shade_coat = resources.create_path_tracer(
                        batch.scene, bake, sample_count, identity, VIEW_INDEX
                    ).shade_coat
                composite = compose_view(
                    resources, compositor, shade_coat, batch.scene, identity, VIEW_INDEX
                )
                write_image(path, composite.image, composite.jpeg_quality)


def main() -> None:
    """Parse the command line and print the metrics of each render mode as JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("run", "model", "output_directory"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--samples", type=int, default=128)
    arguments = parser.parse_args()
    resources = RenderResources.from_run(arguments.run)
    output_directory = arguments.output_directory / f"{arguments.samples}-samples"
    try:
        write_test_images(resources, output_directory, arguments.samples)
    finally:
        resources.close()

    model = ModelDirectory(arguments.model).load_model()
    test_samples = read_run_dataset(resources.run).get_split("test")
    report = {}
    for mode in RENDER_MODES:
        samples = [
            dataclasses.replace(sample, path=output_directory / mode / f"{sample.identity}.jpg")
            for sample in test_samples
            if int(sample.path.stem) == VIEW_INDEX
        ]
        report[mode] = score_samples(model, samples, rerank=False)
    print(json.dumps(report))


if __name__ == "__main__":
    main()
