"""The renderer back ends, by name."""

from collections.abc import Callable

from synth.common.errors import TigersynthError
from synth.renderers.base import Renderer, RendererOptions
from synth.renderers.blender import BlenderRenderer, prepare_blender
from synth.renderers.houdini import HoudiniRenderer

BACKENDS: dict[str, Callable[[RendererOptions], Renderer]] = {
    "blender": BlenderRenderer,
    "houdini": HoudiniRenderer,
}


def create_renderer(backend: str, options: RendererOptions) -> Renderer:
    """Start the renderer named `backend` with `options`, and return its client."""
    if backend not in BACKENDS:
        raise TigersynthError(f'--backend must be {" or ".join(BACKENDS)}, got "{backend}"')
    return BACKENDS[backend](options)


def prepare_backend(backend: str) -> None:
    """Install whatever `backend` needs, if that has not been done. Starts no renderer."""
    if backend == "blender":
        prepare_blender()
