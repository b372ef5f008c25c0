"""Print the bundled harmoniser's mean squared error on a run that it was not trained on.

python benchmarks/harmoniser.py RUN
"""

import argparse
import json
from pathlib import Path

from synth.common.rng import create_rng
from synth.pipeline.resources import RenderResources
from synth.pipeline.train_harmoniser import build_pairs, measure_errors

SEED = 1


def main() -> None:
    """Parse the command line and print the errors as JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    resources = RenderResources.from_run(parser.parse_args().run)
    animals, backgrounds = build_pairs(resources, "val", SEED)
    rng = create_rng(SEED, "spoil")
    print(json.dumps(measure_errors(resources.harmoniser_weights, animals, backgrounds, rng)))


if __name__ == "__main__":
    main()
