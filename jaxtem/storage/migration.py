"""Documents of older formats, rewritten in the current one."""

from typing import Any

# Format 1 called each record by the name that its class then had.
_FORMAT_1_NAMES = {
    "ModifierSelector": "selector",
    "RobustCATE": "cate",
    "OutcomeWeightedRule": "owl",
    "Additive": "additive options",
    "Boosting": "boosting options",
    "Forest": "forest options",
    "Network": "network options",
    "Frame": "frame",
    "Schema": "covariates",
    "Arms": "arms",
    "Effect": "effect",
    "Means": "means",
    "Facts": "facts",
    "PathRecord": "path",
    "Basis": "basis",
    "Curves": "curves",
    "Features": "features",
    "Binning": "bins",
    "Boosted": "boosted trees",
    "Forests": "forests",
    "Networks": "networks",
    "Machine": "kernel machine",
    "Resampled": "resampled band",
    "Blend": "blend",
    "BlendBand": "blend band",
    "ArmModels": "arm models",
    "Interactions": "interactions",
    "Products": "products",
}


def _format_1_node(node: Any) -> Any:
    match node:
        case {"object": [name, number, fields]}:
            return {"record": _FORMAT_1_NAMES[name], "id": number, "fields": _format_1_fields(fields)}
        case dict():
            return _format_1_fields(node)
        case list():
            return [_format_1_node(each) for each in node]
    return node


def _format_1_fields(fields: dict) -> dict:
    return {name: _format_1_node(each) for name, each in fields.items()}


def _from_format_1(document: dict) -> dict:
    frame, result, _, later = document["state"]["tuple"]
    # Format 1 numbered its records from zero, and kept these results in a plain dictionary.
    findings = {"record": "findings", "id": -1, "fields": dict(later["dict"])}
    return {
        "estimator": _FORMAT_1_NAMES[document["estimator"]],
        "options": _format_1_fields(dict(document["params"]["dict"])),
        "parts": _format_1_fields({"frame": frame, "result": result, "findings": findings}),
    }


_STEPS = {1: _from_format_1}
VERSION = len(_STEPS) + 1


def migrate(document: dict) -> dict:
    """A document of any format up to ``VERSION``, as that one has it."""
    for version in range(document["version"], VERSION):
        document = _STEPS[version](document)
    return document
