"""Building networks, and moving their weights to and from files. Loading runs no code from the file."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save

from evfi_ros.errors import EvfiError, blame
from evfi_ros.files import atomic
from evfi_ros.networks import authors
from evfi_ros.networks.base import Network
from evfi_ros.networks.cbmnet import Cbmnet
from evfi_ros.networks.deblur import Deblur
from evfi_ros.networks.evfia import Evfia
from evfi_ros.networks.label import Label, check_fit, is_safetensors, read_safetensors_label
from evfi_ros.networks.realtime.network import Realtime

NETWORKS: dict[str, Callable[..., Network]] = {
    "realtime": Realtime,
    "evfia": Evfia,
    "cbmnet": Cbmnet,
    "cbmnet_large": partial(Cbmnet, large=True),
    "deblur": Deblur,
}


def build(model: str, options: Mapping[str, Any]) -> Network:
    """Return a network with random weights."""
    with blame(f"{model} with the options {dict(options)}"):
        return NETWORKS[model](**options)


def read_tensors(path: Path) -> Any:
    if is_safetensors(path):
        return load_file(path)
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError, IndexError) as error:
        raise EvfiError("is damaged, is no checkpoint, or holds objects that would run code when loaded") from error


def load(path: Path) -> tuple[Label, Network]:
    """Return what a weights file holds, ready for inference."""
    with blame(path):
        label, tensors = read_safetensors_label(path), read_tensors(path)
        names = {}
        if label is None:
            tensors = authors.unwrap(tensors)
            label = Label(authors.recognise(tensors), {})
            names = {authors.our_key(label.model, key): key for key in tensors}
            tensors = {ours: tensors[theirs] for ours, theirs in names.items()}
        network = build(label.model, label.options)
        fill(network, label, tensors, names)
    return label, network.eval()


def fill(network: Network, label: Label, tensors: Mapping[str, Any], names: Mapping[str, str] | None = None) -> None:
    """Load torch or NumPy tensors of any format. `names` are the file's own, for the message if they do not fit."""
    arrays = label.migrated({key: torch.as_tensor(x).detach().float().numpy() for key, x in tensors.items()})
    check_fit(label.model, arrays, {key: tuple(x.shape) for key, x in network.state_dict().items()}, names or {})
    network.load_state_dict({key: torch.tensor(x) for key, x in arrays.items()})


def store(path: Path, model: str, network: Network) -> None:
    tensors = {key: x.detach().cpu().contiguous() for key, x in network.state_dict().items()}
    with atomic(path) as draft:
        draft.write_bytes(save(tensors, Label(model, network.options()).to_metadata()))
