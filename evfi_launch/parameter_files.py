"""Reading and writing ROS parameter files."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from evfi_launch import LaunchError

_MARK = "ros__parameters"
_WILDCARDS = {"**": "(/[^/]+)*", "*": "/[^/]+"}

Parameters = dict[str, Any]
_Keys = tuple[str, ...]


def parameters_text(parameters: Mapping[str, Any]) -> str:
    """JSON is YAML with all text quoted. launch_ros leaves 00050189 bare, and ROS then reads a float."""
    return json.dumps({"/**": {_MARK: parameters}}, ensure_ascii=False, indent=2)


def read_parameters(path: Path, node: str) -> Parameters:
    """Return what a file sets for the node of this full name. The more exact a section's key, the more it counts."""
    try:
        sections = _sections(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, yaml.YAMLError) as error:
        cause = error.strerror if isinstance(error, OSError) else " ".join(str(error).split())
        raise LaunchError(f"{path}: {cause}") from error
    # Unless the node has a section of its own, `evfi_node:` serves it in any namespace.
    namespace = () if _parts(node) in sections else ("**",)
    chosen = [key for key in sections if _matches(key if "*" in key else (*namespace, *key), node)]
    if not chosen:
        found = ", ".join("/".join(("", *key)) for key in sections) or "none"
        raise LaunchError(f"{path}: has no {_MARK} for {node} (it has: {found}); put them under evfi_node: or /**:")
    chosen.sort(key=lambda key: sum(part not in _WILDCARDS for part in key))
    return {name: value for key in chosen for name, value in sections[key].items()}


def _parts(name: str) -> _Keys:
    return tuple(filter(None, name.split("/")))


def _matches(key: _Keys, node: str) -> bool:
    return bool(re.fullmatch("".join(_WILDCARDS.get(part, f"/{re.escape(part)}") for part in key), node))


def _sections(text: str) -> dict[_Keys, Parameters]:
    sections: dict[_Keys, Parameters] = {}
    text = text.expandtabs(2).replace("\N{NO-BREAK SPACE}", " ")  # From editors and web pages. YAML takes neither.
    for keys, value in _leaves(yaml.compose(text, yaml.SafeLoader), ()):
        if _MARK not in keys[1:]:
            raise LaunchError(f"{'.'.join(keys) or 'its text'} is not under a node's name and then {_MARK}:")
        mark = keys.index(_MARK)
        section, name = sections.setdefault(_parts("/".join(keys[:mark])), {}), ".".join(keys[mark + 1 :])
        if not name and value:
            raise LaunchError(f"{_MARK} must hold lines of the form name: value, not {value!r}")
        # ROS has no null: an empty string unsets a setting.
        value = "" if value is None else value
        if name and section.setdefault(name, value) != value:
            raise LaunchError(f"gives {name} twice")
    return sections


def _leaves(tree: yaml.Node | None, keys: _Keys) -> Iterator[tuple[_Keys, Any]]:
    """Walk the syntax tree, since ROS joins two sections of one name where a dict would keep only the last."""
    if isinstance(tree, yaml.MappingNode):
        for key, branch in tree.value:
            yield from _leaves(branch, keys if key.value == "<<" else (*keys, str(key.value)))
        if keys and not tree.value:
            yield keys, None
    elif tree is not None:
        value = yaml.safe_load(yaml.serialize(tree))
        yield keys, value if isinstance(value, bool | int | float | list | None) else tree.value
