"""Node helpers that raise an error for a parameter that this version of Houdini lacks."""

from typing import Any, cast

import hou


def add_node(parent: hou.OpNode, node_type: str, *inputs: hou.OpNode, **values: Any) -> hou.OpNode:
    """Create a `node_type` node in `parent`, connect `inputs` and set `values`, each in order."""
    node = cast(hou.OpNode, parent.createNode(node_type))
    for index, source in enumerate(inputs):
        node.setInput(index, source)
    set_parameters(node, **values)
    return node


def get_parameter(node: hou.OpNode, name: str) -> hou.Parm:
    """Return the parameter `name` of `node`, or raise `RuntimeError` if it has none."""
    parameter = node.parm(name)
    if parameter is None:
        raise RuntimeError(f'this version\'s {node.type().name()} node has no parameter "{name}"')
    return parameter


def set_parameters(node: hou.OpNode, **values: Any) -> None:
    """Set the parameters of `node` that `values` names, in order."""
    for name, value in values.items():
        get_parameter(node, name).set(value)


def resize_multiparm(node: hou.OpNode, member_name: str, instance_count: int) -> range:
    """Give `instance_count` instances to a multiparm of `node`, and return their indices.

    The multiparm is the one that contains `member_name`, such as "op#". Its own name and its first
    index are read from the node, so neither is assumed.
    """
    for parameter in node.parms():
        if parameter.isMultiParmParent() and _has_member(parameter.parmTemplate(), member_name):
            parameter.set(instance_count)
            first_index = parameter.multiParmStartOffset()
            return range(first_index, first_index + instance_count)
    raise RuntimeError(
        f'this version\'s {node.type().name()} node has no parameter "{member_name}"'
    )


def cook_node(node: hou.OpNode, network: hou.OpNode) -> None:
    """Cook `node` and its inputs, and raise `RuntimeError` if any node in `network` fails."""
    try:
        node.cook(force=True)
    finally:
        check_cook_errors(network)  # more specific than the exception's message


def get_stage_network() -> hou.OpNode:
    """Return the root LOP network."""
    return cast(hou.OpNode, hou.node("/stage"))


def check_cook_errors(network: hou.OpNode) -> None:
    """Raise `RuntimeError` for the first node in `network` that failed to cook."""
    for node in network.allSubChildren():
        if errors := cast(hou.OpNode, node).errors():
            raise RuntimeError(f"{node.name()} failed to cook: {' '.join(errors)}")


def _has_member(template: hou.ParmTemplate, member_name: str) -> bool:
    if isinstance(template, hou.FolderParmTemplate):
        return any(_has_member(child, member_name) for child in template.parmTemplates())
    return template.name() == member_name
