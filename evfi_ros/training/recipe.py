"""A training run, as a YAML file describes it."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from evfi_ros.errors import EvfiError, blame, explained
from evfi_ros.files import read_yaml
from evfi_ros.shipped import CONFIG


class Recipe(BaseModel):
    """Everything that decides the weights, apart from the data and the starting point."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    model: Literal["realtime", "evfia", "cbmnet", "cbmnet_large", "deblur"] = Field(description="The network to train.")
    options: dict[str, Any] = Field(default={}, description="The network's options, which the weights file records.")
    modes: tuple[Literal["interpolate", "predict"], ...] = Field(("interpolate",), description="The modes to train.")
    loss: Literal["realtime", "deblur", "psnr", "l1", "cbmnet_flow", "cbmnet_synthesis"] = Field(
        description="What to minimise."
    )
    trains: str = Field("", description="Train only the parameters whose names start with this.")
    optimizer: Literal["muon", "adamw", "adamax"] = Field(description="`muon` uses AdamW for thin layers.")
    learning_rate: float = Field(gt=0, description="The highest rate.")
    weight_decay: float = Field(0.0, ge=0, description="The optimiser's weight decay.")
    clip: float | None = Field(None, gt=0, description="The longest gradient.")
    steps: int | None = Field(None, gt=0, description="Length of the run, in updates. Takes the place of `epochs`.")
    epochs: float = Field(1, gt=0, description="Length of the run, in passes over the data.")
    warm_up: float = Field(0.0, ge=0, le=1, description="Share of the run in which the rate rises from zero.")
    cool_down: float = Field(0.0, ge=0, le=1, description="Share of the run in which the rate falls to zero.")
    halve_at: tuple[float, ...] = Field((), description="Shares of the run at which the rate halves.")
    batch: int = Field(gt=0, description="Examples in an update, over all processes.")
    side: int = Field(ge=32, le=2048, description="Side of the square examples, in pixels.")
    resize: bool = Field(False, description="Shrink recorded pictures to `side` instead of cropping them.")
    colour: bool = Field(True, description="Whether generated scenes are in colour.")
    crisp: bool = Field(False, description="Give generated scenes detail finer than a pixel.")
    skips: tuple[int, ...] = Field((1,), min_length=1, description="Frames hidden between recorded keyframes.")
    reuse: int = Field(1, ge=1, description="How often each example is used, on average, before it is dropped.")
    pool: int = Field(0, ge=0, description="Recent examples from which a batch is drawn.")
    mixed_precision: bool = Field(True, description="Use bfloat16 convolutions on a GPU.")
    auto_align: bool = Field(False, description="Measure each recording's lag and polarity, as the stream would.")
    keep_only_better: bool = Field(False, description="Keep a mode's first weights unless validation improves.")
    seed: int = Field(0, ge=0, description="Decides the first weights and every example.")
    check_every: int = Field(1000, gt=0, description="Updates between validations and checkpoints.")
    validation_examples: int = Field(64, gt=0, description="Examples in a validation.")

    def rate_at(self, step: int, steps: int) -> float:
        rising = (step + 1) / max(self.warm_up * steps, 1)
        falling = (steps - step) / max(self.cool_down * steps, 1)
        halvings = sum(step >= share * steps for share in self.halve_at)
        return float(self.learning_rate * min(rising, falling, 1) / 2**halvings)


def load_recipe(name: str, changes: dict[str, Any]) -> Recipe:
    """Read a shipped recipe by name, or a file, and apply `changes`."""
    shipped = {path.stem: path for path in sorted((CONFIG / "recipes").glob("*.yaml"))}
    path = shipped.get(name, Path(name))
    if not path.is_file():
        raise EvfiError(f"{name}: neither a file nor one of the recipes {', '.join(shipped)}")
    fields = read_yaml(path)
    with blame(path), explained():
        if not isinstance(fields, dict):
            raise EvfiError("a recipe is a list of 'name: value' lines")
        return Recipe(**fields | changes)
