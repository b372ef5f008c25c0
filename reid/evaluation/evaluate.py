"""The `evaluate` command: ranking metrics of a model on individuals that it did not train on."""

import json
from pathlib import Path

import numpy as np

from reid.data.captions import check_ace_captions, shift_caption_anchor
from reid.data.samples import Dataset, Sample
from reid.data.selection import filter_captioned
from reid.device import select_device
from reid.evaluation.metrics import (
    TEXT_PROTOCOLS,
    RankingMetrics,
    get_image_protocols,
    iterate_score_rows,
    rank_queries,
    summarise_metrics,
)
from reid.evaluation.rerank import rerank_scores
from reid.evaluation.splits import check_individuals_unseen, get_evaluation_split
from reid.models.base import ReidModel, SimilarityFunction
from reid.models.retrieval import RetrievalModel
from reid.storage.model_directory import ModelDirectory
from synth.common.errors import TigersynthError
from synth.common.rng import create_rng
from synth.io.atomic import write_new_file
from synth.io.output_checks import check_path_is_new


class ScoreReport(RankingMetrics, total=False):
    """Ranking metrics, with the size of the evaluation and the metrics after re-ranking."""

    individuals: int
    pictures: int
    queries: int
    reranked: RankingMetrics


class EvaluationReport(ScoreReport, total=False):
    """The result of `evaluate`. `ranking` is the path of the ranking file, if one was written."""

    split: str
    ranking: str


def evaluate_model(
    dataset: Dataset,
    model_directory: ModelDirectory,
    split: str,
    use_gpu: bool,
    ranking_path: Path | None = None,
    anchor_count: int = 1,
    other_animals: bool = False,
) -> EvaluationReport:
    """Return the ranking metrics of a model on one split.

    Args:
        dataset: Images of individuals that the model did not train on.
        model_directory: A finished model of any method.
        split: "train", "val" or "test".
        use_gpu: Run the model on a GPU.
        ranking_path: A new file for the ranking, in the format of the ATRW challenge. With it,
            the split may lack identities; the report then has no metrics.
        anchor_count: The number of anchors from which each text query's anchor is sampled.
        other_animals: Accept identities that equal those of the training data.
    """
    model = model_directory.load_model()
    model.to_device(select_device(use_gpu, model.settings.precision))
    samples = get_evaluation_split(dataset, model.settings, split)
    has_identities = bool(samples[0].identity)
    if ranking_path:
        check_path_is_new(ranking_path)
        if dataset.kind != "atrw" or isinstance(model, RetrievalModel):
            raise TigersynthError(
                "--ranking writes the ATRW challenge's format, so it needs the ATRW data set and "
                f"a model from train-reid; got {dataset.root} and {model_directory.root}"
            )
    elif not has_identities:
        raise TigersynthError(
            f"{dataset.root} lacks gt_test_plain.json, from github.com/cvwc2019/ATRWEvalScript. "
            "Without it, only --ranking works"
        )
    samples = filter_captioned(dataset, samples, model.reads_text)
    model.check_samples(samples)
    if anchor_count != 1:
        if not isinstance(model, RetrievalModel):
            raise TigersynthError(
                f"--anchors {anchor_count} shifts text queries, so it needs a retrieval model, "
                f"which {model_directory.root} is not"
            )
        check_ace_captions(samples, "Only ACE can be read from another anchor")
    check_individuals_unseen(dataset, samples, model_directory, split, other_animals)

    if ranking_path:
        score_function = model.compute_similarities(samples)
        report = score_samples(model, samples, score_function) if has_identities else ScoreReport()
        write_ranking(ranking_path, score_function, samples)
        return {"split": split, **report, "pictures": len(samples), "ranking": str(ranking_path)}
    report = score_samples(model, samples, anchor_count=anchor_count)
    if "mAP" not in report:
        raise TigersynthError(
            f"no individual of the {split} split of {dataset.root} has a second image to retrieve"
        )
    return {"split": split, **report}


def score_samples(
    model: ReidModel,
    gallery: list[Sample],
    score_function: SimilarityFunction | None = None,
    anchor_count: int = 1,
    rerank: bool = True,
) -> ScoreReport:
    """Return the ranking metrics of `model` on `gallery`, or an empty report if it is empty.

    Args:
        model: A retrieval model is queried with each caption, and any other with each image.
        gallery: The images that every query ranks.
        score_function: Similarities of all pairs of `gallery`, if they are already computed.
        anchor_count: The number of anchors from which each text query's anchor is sampled.
        rerank: Also report the metrics after k-reciprocal re-ranking.
    """
    if not gallery:
        return {}
    if isinstance(model, RetrievalModel):
        queries = [sample for sample in gallery for _ in sample.captions]
        protocols, item_count = TEXT_PROTOCOLS, len(queries) + len(gallery)
        score_function = _compute_text_similarities(model, gallery, anchor_count)
    else:
        queries, protocols, item_count = gallery, get_image_protocols(gallery), len(gallery)
        score_function = score_function or model.compute_similarities(gallery)

    def compute_metrics(score_items: SimilarityFunction) -> RankingMetrics:
        query_metrics = rank_queries(
            lambda rows: score_items(rows)[:, -len(gallery) :], queries, gallery, protocols
        )
        return summarise_metrics(query_metrics, queries)

    report: ScoreReport = {
        "individuals": len({sample.individual for sample in gallery}),
        "pictures": len(gallery),
        "queries": len(queries),
        **compute_metrics(score_function),
    }
    if rerank:
        report["reranked"] = compute_metrics(rerank_scores(score_function, item_count))
    return report


def write_ranking(path: Path, score_function: SimilarityFunction, samples: list[Sample]) -> None:
    """Write each sample's ranking of all the others to `path`, as the ATRW challenge's JSON."""
    image_ids = np.array([int(sample.path.stem) for sample in samples])
    rankings = []
    for query_index, scores in enumerate(iterate_score_rows(score_function, len(samples))):
        order = np.argsort(-scores, kind="stable")
        ranked_ids = image_ids[order[order != query_index]]
        rankings.append({"query_id": int(image_ids[query_index]), "ans_ids": ranked_ids.tolist()})
    write_new_file(path, json.dumps(rankings).encode() + b"\n")


def _compute_text_similarities(
    model: RetrievalModel, gallery: list[Sample], anchor_count: int
) -> SimilarityFunction:
    """Return the similarities among all captions of `gallery`, followed by all its images."""
    captions = [caption for sample in gallery for caption in sample.captions]
    texts = [
        shift_caption_anchor(caption, anchor_count, create_rng(0, "query", index))
        for index, caption in enumerate(captions)
    ]
    embeddings = np.vstack(
        [model.compute_text_embeddings(texts), model.compute_embeddings(gallery)]
    )
    return lambda rows: embeddings[rows] @ embeddings.T
