"""A graph that has been cut around its pixel operators. It serves every size, and is kept in the cache."""

from __future__ import annotations

from pydantic import BaseModel


class Call(BaseModel):
    operator: str
    inputs: list[str]
    outputs: list[str]


class Part(BaseModel):
    inputs: list[str]
    graph: str  # ONNX, in hexadecimal.


class Stage(BaseModel):
    """What to run in order, and the tensor behind each of the stage's results."""

    pieces: list[Part | Call]
    results: dict[str, str]


class Plan(BaseModel):
    """`reference` is the plain graph's picture of the probe, flat."""

    stages: dict[str, Stage]
    reference: list[float]
