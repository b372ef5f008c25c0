"""The catalogue file: an SQLite database of files, images, events, decisions and their history.

All SQL is in this package. The table and column names are the stored format (docs/formats.md).
"""

from reid.catalogue.database.catalogue import Catalogue, open_catalogue
from reid.catalogue.database.records import (
    AgeClass,
    Box,
    CachedCandidate,
    Deployment,
    Edit,
    Event,
    FileStatus,
    ImageChanges,
    ImageRecord,
    Individual,
    MediaFile,
    NewEvent,
    NewImage,
    Outage,
    Rejection,
    ReviewState,
    Sex,
    Sighting,
    StoredFeatures,
    Verdict,
)
from reid.catalogue.database.schema import FORMAT_VERSION

__all__ = [
    "FORMAT_VERSION",
    "AgeClass",
    "Box",
    "CachedCandidate",
    "Catalogue",
    "Deployment",
    "Edit",
    "Event",
    "FileStatus",
    "ImageChanges",
    "ImageRecord",
    "Individual",
    "MediaFile",
    "NewEvent",
    "NewImage",
    "Outage",
    "Rejection",
    "ReviewState",
    "Sex",
    "Sighting",
    "StoredFeatures",
    "Verdict",
    "open_catalogue",
]
