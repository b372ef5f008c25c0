"""The model class of each training method."""

from collections.abc import Callable

from reid.dense.model import DenseModel
from reid.models.backbones import BackboneFactory
from reid.models.base import ReidModel
from reid.models.pgcfl import PgcflModel
from reid.models.retrieval import LayoutRetrievalModel, TowerRetrievalModel
from reid.models.triplet import TripletModel
from reid.settings import RetrievalSettings, TrainingSettings

MODEL_CLASSES: dict[str, Callable[..., ReidModel]] = {
    "retrieval": TowerRetrievalModel,
    "triplet": TripletModel,
    "pgcfl": PgcflModel,
    "dense": DenseModel,
}


def build_model(
    method_name: str,
    settings: TrainingSettings,
    backbone_factory: BackboneFactory,
    class_count: int,
) -> ReidModel:
    """Return an untrained model of `method_name` for `class_count` training individuals."""
    if isinstance(settings, RetrievalSettings) and settings.encoder == "layout":
        return LayoutRetrievalModel(settings, backbone_factory, class_count)
    return MODEL_CLASSES[method_name](settings, backbone_factory, class_count)
