"""The requests that the hython process serves."""

from typing import TypedDict, cast

import hou

from houdini_hda.asset import AssetFiles, build_asset
from houdini_hda.groom import GroomSettings
from houdini_hda.nodes import add_node, check_cook_errors, get_stage_network, set_parameters

MIN_HOUDINI_VERSION = (20, 0)


class RendererInfo(TypedDict):
    """The reply to the first request. The client selects any GPU, and fills in its name."""

    version: str
    device: str
    gpu_names: list[str]


class RequestHandler:
    """Owns the LOP network. Each public method is one request."""

    def initialise_renderer(self, use_xpu: bool) -> RendererInfo:
        """Check the version and the licence, and create a render node for Karma CPU or XPU."""
        version = hou.applicationVersionString()
        if hou.applicationVersion()[:2] < MIN_HOUDINI_VERSION:
            raise RuntimeError(f"version {version} is too old. Install Houdini 20.0 or later")
        if hou.isApprentice():
            raise RuntimeError("Apprentice limits and watermarks its renders. Use another licence")
        network = get_stage_network()
        self.sublayer = add_node(network, "sublayer")
        delegate = "BRAY_HdKarmaXPU" if use_xpu else "BRAY_HdKarma"
        render_node = add_node(network, "usdrender_rop", self.sublayer, renderer=delegate, trange=0)
        self.render_node = cast(hou.RopNode, render_node)
        return {"version": version, "device": "CPU", "gpu_names": []}

    def render_stage(self, stage_path: str) -> None:
        """Render the USD file `stage_path`, which sets the camera, samples and output files."""
        set_parameters(self.sublayer, filepath1=stage_path)
        try:
            self.render_node.render()
        finally:
            check_cook_errors(get_stage_network())  # more specific than the exception's message

    def build_asset(
        self, geometry_path: str, output_directory: str, files: AssetFiles, groom: GroomSettings
    ) -> str:
        """Write the digital asset and return its path. See `houdini_hda.asset.build_asset`."""
        return build_asset(geometry_path, output_directory, files, groom)
