"""The `search` command: ranking the individuals of a data set against a text description."""

from typing import TypedDict

import numpy as np

from reid.data.samples import Dataset
from reid.evaluation.splits import get_evaluation_split
from reid.models.retrieval import RetrievalModel
from reid.storage.model_directory import ModelDirectory
from synth.common.errors import TigersynthError


class SearchMatch(TypedDict):
    """An individual, with the cosine similarity and the path of its best image."""

    identity: str
    score: float
    path: str


def search_dataset(
    text: str, dataset: Dataset, model_directory: ModelDirectory, split: str, top_count: int
) -> list[SearchMatch]:
    """Return the individuals most similar to `text`, in descending order of score.

    Args:
        text: A description, in ACE or in the words that the model was trained on.
        dataset: The images to search.
        model_directory: A retrieval model.
        split: "train", "val" or "test".
        top_count: The maximum number of individuals to return.
    """
    model = model_directory.load_model()
    if not isinstance(model, RetrievalModel):
        raise TigersynthError(
            f"{model_directory.root} cannot search from text. Give --model a model from "
            "train-retrieval"
        )
    query_embedding = model.compute_text_embeddings([text])[0]
    samples = get_evaluation_split(dataset, model.settings, split)
    scores = model.compute_embeddings(samples) @ query_embedding
    matches: dict[str, SearchMatch] = {}
    for index in np.argsort(-scores):
        sample = samples[index]
        if sample.identity not in matches:
            matches[sample.identity] = SearchMatch(
                identity=sample.identity,
                score=round(float(scores[index]), 3),
                path=str(sample.path),
            )
    return list(matches.values())[:top_count]
