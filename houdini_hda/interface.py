"""The parameter interface of the digital asset."""

from pathlib import Path
from typing import NamedTuple

import hou

from houdini_hda.nodes import get_parameter


class ChannelReference(NamedTuple):
    """An inner node's parameter, and the expression by which it reads an asset parameter."""

    node: hou.OpNode
    parameter_name: str
    expression: str


class AssetInterface:
    """Collects the parameters that a subnet exposes once it becomes a digital asset."""

    def __init__(self, subnet: hou.OpNode, build_directory: Path) -> None:
        """Start an empty interface for `subnet`.

        Until `link_parameters`, an inner node reads its file from `build_directory`, because the
        export is not yet at its final path.
        """
        self._subnet = subnet
        self._build_directory = build_directory
        self._templates_by_folder: dict[str, dict[str, hou.ParmTemplate]] = {}
        self._references: list[ChannelReference] = []

    def promote_parameter(
        self, folder_label: str, name: str, default: float | str, node: hou.OpNode, inner_name: str
    ) -> None:
        """Expose an inner parameter on the asset. Several may be promoted to one `name`.

        Args:
            folder_label: The parameter folder (a tab of the interface) to list it in.
            name: The name of the asset's parameter.
            default: Its default value. A string is a file path.
            node: The inner node.
            inner_name: The parameter of `node` that takes the value.
        """
        label = name.replace("_", " ").title()
        template: hou.ParmTemplate
        if isinstance(default, str):
            string_type = hou.stringParmType.FileReference
            template = hou.StringParmTemplate(name, label, 1, (default,), string_type=string_type)
        else:
            template = hou.FloatParmTemplate(name, label, 1, (default,), 0, max(3 * default, 1))
        self._templates_by_folder.setdefault(folder_label, {})[name] = template
        function_name = "chs" if isinstance(default, str) else "ch"
        expression = f'{function_name}("{node.relativePathTo(self._subnet)}/{name}")'
        get_parameter(node, inner_name).set(self._get_build_value(default))
        self._references.append(ChannelReference(node, inner_name, expression))

    def link_parameters(self) -> None:
        """Make each promoted parameter read its value from the asset."""
        for reference in self._references:
            parameter = get_parameter(reference.node, reference.parameter_name)
            parameter.setExpression(reference.expression)

    def add_to_definition(self, definition: hou.HDADefinition) -> None:
        """Append the parameter folders to the asset's `definition`."""
        group = definition.parmTemplateGroup()
        for label, templates in self._templates_by_folder.items():
            group.append(hou.FolderParmTemplate(label.lower(), label, list(templates.values())))
        definition.setParmTemplateGroup(group)

    def _get_build_value(self, default: float | str) -> float | str:
        if isinstance(default, str):
            return (self._build_directory / Path(default).name).as_posix()
        return default
