"""Converting the times in the tables of `enroll` and `identify` to the catalogue's one zone."""

from dataclasses import replace
from datetime import datetime, timedelta, timezone, tzinfo

from reid.catalogue.database import Catalogue
from reid.catalogue.inputs import ImageInput
from reid.catalogue.timestamps import infer_time_zone, parse_time_zone, to_local_time
from reid.survey.ingest_plan import TIME_ZONE_SETTING

# Unlike TIME_ZONE_SETTING, it says nothing about the clocks of a survey's cameras.
ENROLMENT_ZONE_SETTING = "enrolment zone"


def localise_capture_times(
    catalogue: Catalogue, inputs: list[ImageInput], store_zone: bool = False
) -> list[ImageInput]:
    """Return `inputs` with naive capture times, so that one instant has one stored value.

    Args:
        catalogue: Its zone is the survey's, or else that of the first times that had one.
        inputs: Their times may have UTC offsets.
        store_zone: Whether a catalogue that has no zone takes that of `inputs`.
    """
    input_zone = infer_time_zone(source.capture_time for source in inputs if source.capture_time)
    if not input_zone:
        return inputs
    zone = _find_catalogue_zone(catalogue)
    if not zone and store_zone:
        catalogue.set_setting(ENROLMENT_ZONE_SETTING, datetime.now(input_zone).strftime("%:z"))
    return [
        replace(source, capture_time=to_local_time(source.capture_time, zone or input_zone))
        if source.capture_time
        else source
        for source in inputs
    ]


def _find_catalogue_zone(catalogue: Catalogue) -> tzinfo | None:
    if text := catalogue.get_setting(TIME_ZONE_SETTING):
        return parse_time_zone(text)
    for deployment in catalogue.list_deployments():
        if deployment.utc_offset_minutes is not None:
            return timezone(timedelta(minutes=deployment.utc_offset_minutes))
    text = catalogue.get_setting(ENROLMENT_ZONE_SETTING)
    return parse_time_zone(text) if text else None
