"""The Flask application: its routes and its error responses."""

import logging
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path

from flask import Blueprint, Flask, Response, jsonify, request, send_from_directory
from werkzeug.exceptions import HTTPException, NotFound

from reid.catalogue import decisions
from reid.catalogue.conflicts import ConflictError
from reid.catalogue.database import Catalogue, open_catalogue
from reid.catalogue.decisions import Outcome
from reid.review import animal_views, views
from reid.review.access import AccessGuard, add_security_headers
from reid.review.decisions import (
    AttributeRequest,
    DecisionRequest,
    StaleRequestError,
    apply_attributes,
    apply_decision,
    toggle_decision,
)
from reid.review.session import ReviewSession
from reid.survey.review_queue import ReviewQueue
from synth.common.errors import TigersynthError
from synth.common.schema import StrictModel, validate_model
from synth.io.assets import get_asset_path
from synth.io.images import encode_image, read_image
from synth.io.videos import read_video

logger = logging.getLogger(__name__)

MAX_REQUEST_BYTES = 1 << 20
MAX_FRAME_SIDE_PIXELS = 2048
CACHE_SECONDS = 3600  # no URL outlives the server, since each holds its token
IMAGE_HEADERS = {"Cache-Control": f"private, max-age={CACHE_SECONDS}"}
# The registry of Windows may give other types, and a browser would then refuse the modules.
MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}


class PairRequest(StrictModel):
    """An edit of the individual `name` that involves the name `other`."""

    name: str
    other: str
    force: bool = False


class HistoryRequest(StrictModel):
    """The edit that the user expects to undo or redo."""

    edit_id: int


def create_application(session: ReviewSession, guard: AccessGuard) -> Flask:
    """Return the application that serves `session` to the requests that `guard` admits."""
    routes = Blueprint("review", __name__, url_prefix=f"/{guard.token}")
    _add_file_routes(routes, session)
    _add_data_routes(routes, session)
    application = Flask(__name__, static_folder=None)
    application.config["MAX_CONTENT_LENGTH"] = MAX_REQUEST_BYTES
    application.before_request(guard.check_request)
    application.after_request(add_security_headers)
    application.register_error_handler(Exception, _create_error_response)
    application.register_blueprint(routes)
    return application


def _add_file_routes(routes: Blueprint, session: ReviewSession) -> None:
    """Add the routes that do not use the queue, and so do not wait for its lock."""

    @routes.get("/")
    @routes.get("/static/<name>")
    def send_asset(name: str = "index.html") -> Response:
        media_type = MEDIA_TYPES.get(Path(name).suffix, "image/svg+xml")
        return send_from_directory(
            get_asset_path("review"), name, mimetype=media_type, max_age=CACHE_SECONDS
        )

    @routes.get("/crops/<int:image_id>")
    def send_crop(image_id: int) -> Response:
        with open_catalogue(session.catalogue_path) as catalogue:
            if not (jpeg := catalogue.read_crop(image_id)):
                raise NotFound(f"Image {image_id} has no crop.")
        return Response(jpeg, mimetype="image/jpeg", headers=IMAGE_HEADERS)

    @routes.get("/frames/<int:image_id>")
    def send_frame(image_id: int) -> Response:
        with open_catalogue(session.catalogue_path) as catalogue:
            image = catalogue.get_image(image_id)
        if (seconds := image.frame_seconds) is None:
            pixels = read_image(Path(image.path), MAX_FRAME_SIDE_PIXELS)
        else:
            frames = read_video(Path(image.path), MAX_FRAME_SIDE_PIXELS).frames
            pixels = min(frames, key=lambda frame: abs(frame.seconds - seconds)).image
        return Response(encode_image(pixels), mimetype="image/jpeg")

    @routes.get("/api/stripes")
    def send_stripes() -> Response:
        from reid.review.stripes import find_shared_stripes  # the first event does not await torch

        image_ids = [request.args.get(name, 0, int) for name in ("first", "second")]
        with open_catalogue(session.catalogue_path) as catalogue:
            return jsonify(find_shared_stripes(catalogue, *image_ids))


def _add_data_routes(routes: Blueprint, session: ReviewSession) -> None:
    @routes.get("/api/<name>")
    def send_page(name: str) -> Response:
        with session.open_queue() as (catalogue, queue):
            page = _build_page(name, catalogue, queue)
            return jsonify(page=page, status=views.build_status(catalogue, queue))

    @routes.post("/api/<name>")
    def save_edit(name: str) -> Response:
        apply_edit = _parse_edit(name)
        with open_catalogue(session.catalogue_path) as catalogue:
            outcome = apply_edit(catalogue)
        # The transaction is committed, so the response acknowledges a durable edit.
        return jsonify(edit_id=outcome.edit_id, done=outcome.summary)


def _build_page(name: str, catalogue: Catalogue, queue: ReviewQueue) -> object:
    arguments = request.args
    index = arguments.get("index", 0, int)
    match name:
        case "event":
            sighting_ids = [arguments.get(key, type=int) for key in ("sighting", "after")]
            return views.build_event_page(catalogue, queue, *sighting_ids)
        case "matches":
            return views.build_matches_page(catalogue, queue, index)
        case "possible":
            state = arguments.get("state", "pending")
            return views.build_possible_page(catalogue, queue, state, index)
        case "duplicates":
            return animal_views.build_duplicate_page(catalogue, queue, index)
        case "animal":
            return animal_views.build_animal_page(catalogue, arguments.get("name", ""))
        case "animals":
            return animal_views.list_animals(catalogue)
        case "names":
            return sorted(catalogue.get_individual_names())
    raise NotFound


def _parse_edit(name: str) -> Callable[[Catalogue], Outcome]:
    """Validate the request's body, and return the function that applies the edit `name`."""
    match name:
        case "decide":
            decision = _parse_body(DecisionRequest)
            return lambda catalogue: apply_decision(catalogue, decision)
        case "annotate":
            attributes = _parse_body(AttributeRequest)
            return lambda catalogue: apply_attributes(catalogue, attributes)
        case "undo" | "redo":
            edit_id = _parse_body(HistoryRequest).edit_id
            return lambda catalogue: toggle_decision(catalogue, edit_id, is_undo=name == "undo")
        case "merge":
            pair = _parse_body(PairRequest)
            return lambda catalogue: decisions.merge_individuals(
                catalogue, pair.name, pair.other, force=pair.force
            )
        case "rename" | "distinguish":
            pair = _parse_body(PairRequest)
            edit_pair = decisions.rename_individual if name == "rename" else decisions.mark_distinct
            return lambda catalogue: edit_pair(catalogue, pair.name, pair.other)
    raise NotFound


def _parse_body[Model: StrictModel](model_class: type[Model]) -> Model:
    return validate_model(model_class, request.get_json(), "the request")


def _create_error_response(error: Exception) -> tuple[Response, int]:
    """Return `error` as JSON. `can_force` offers the user to repeat the request with `force`."""
    message, status = str(error), int(HTTPStatus.BAD_REQUEST)
    if isinstance(error, HTTPException):
        message, status = error.description or error.name, error.code or status
    elif isinstance(error, StaleRequestError | ConflictError):
        status = HTTPStatus.CONFLICT
    elif not isinstance(error, TigersynthError | OSError | OverflowError):
        logger.error("the request for %s failed", request.endpoint, exc_info=error)
        message, status = f"internal error: {error!r}", HTTPStatus.INTERNAL_SERVER_ERROR
    can_force = isinstance(error, ConflictError) and error.can_force
    return jsonify(error=message, can_force=can_force), status
