"""Writing metadata.csv from the label files of a run whose batches are all finished."""

import shutil
import tempfile

import numpy as np

from synth.io.atomic import open_atomic
from synth.io.csv_files import encode_csv
from synth.runs.data_card import ImageCounter, build_data_card, warn_of_gaps, write_data_card
from synth.runs.directory import METADATA_COLUMNS, RunDirectory
from synth.runs.plan import Plan
from synth.runs.records import read_label_records


def write_metadata(run: RunDirectory, plan: Plan) -> None:
    """Write the data card and metadata.csv, then remove partial files and heartbeat files.

    Rows are sorted by `image_id` through a temporary file, so memory holds only their offsets.
    """
    row_spans = np.zeros((plan.image_count, 2), np.int64)
    counter = ImageCounter(plan)
    with tempfile.TemporaryFile() as spool, open_atomic(run.metadata_path) as metadata_file:
        for labels_path in plan.iter_label_paths():
            for record in read_label_records(run.root / labels_path):
                counter.add_image(record)
                cells = {**record, "labels": labels_path}
                line = encode_csv([[cells[column] for column in METADATA_COLUMNS]], with_bom=False)
                row_spans[record["image_id"]] = spool.tell(), spool.write(line)
        card = build_data_card(run, counter)
        write_data_card(run.root, card)
        metadata_file.write(encode_csv([METADATA_COLUMNS], with_bom=False))
        for offset, length in row_spans:
            spool.seek(int(offset))
            metadata_file.write(spool.read(int(length)))
    warn_of_gaps(card)
    run.remove_partial_files()
    shutil.rmtree(run.tasks_directory, ignore_errors=True)
