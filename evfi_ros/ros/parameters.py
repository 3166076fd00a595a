"""Settings as described ROS parameters."""

from __future__ import annotations

import difflib
from collections.abc import Collection
from typing import Any, get_args

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor
from rclpy.exceptions import ParameterException
from rclpy.node import Node

from evfi_ros.errors import EvfiError
from evfi_ros.stream.settings import allowed_values, limits


def _descriptor(field: FieldInfo, *, read_only: bool) -> ParameterDescriptor:
    # Dynamic typing lets `rate:=100` stand for 100.0, and an optional parameter stay unset.
    descriptor = ParameterDescriptor(
        description=field.description,
        additional_constraints=allowed_values(field),
        read_only=read_only,
        dynamic_typing=True,
    )
    low, high = limits(field)
    if low is not None and high is not None:
        low = min(low, 0) if field.default is None else low
        if int in (field.annotation, *get_args(field.annotation)):
            descriptor.integer_range = [IntegerRange(from_value=int(low), to_value=int(high), step=1)]
        else:
            descriptor.floating_point_range = [FloatingPointRange(from_value=float(low), to_value=float(high))]
    return descriptor


def as_setting(field: FieldInfo, value: Any) -> Any:
    """ROS has no null: an empty string unsets an optional setting, and so does 0 where it is no valid value."""
    needs_positive = any(getattr(rule, "gt", None) == 0 or getattr(rule, "ge", 0) > 0 for rule in field.metadata)
    unset = value == "" or (value == 0 and field.default is None and needs_positive)
    return field.default if value is None or unset else value


def declare(node: Node, kind: type[BaseModel], live: Collection[str] = (), skip: Collection[str] = ()) -> None:
    for name, field in kind.model_fields.items():
        if name not in skip:
            try:
                node.declare_parameter(name, field.default, _descriptor(field, read_only=name not in live))
            except ParameterException as error:
                raise EvfiError(f"the parameter {name} must be {allowed_values(field)}") from error


def values(node: Node, kind: type[BaseModel]) -> dict[str, Any]:
    declared = {name: field for name, field in kind.model_fields.items() if node.has_parameter(name)}
    return {name: as_setting(field, node.get_parameter(name).value) for name, field in declared.items()}


def warn_of_typos(node: Node) -> None:
    known = list(node.get_parameters_by_prefix(""))
    for name in node._parameter_overrides.keys() - known:
        for meant in difflib.get_close_matches(name, known, 1, 0.75):
            node.get_logger().warning(f"there is no parameter {name}, so it is ignored; did you mean {meant}?")
