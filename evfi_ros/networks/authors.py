"""The authors' checkpoints: how they are wrapped, and what their keys are called here."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor

from evfi_ros.errors import EvfiError

_UNUSED = re.compile(r"temporalAttn\.|flownet\.corr_refinement\.3\.|conv_list\.")
_LARGE_FIRST_WIDTH = 11


def _from_zero(template: str) -> Callable[[re.Match[str]], str]:
    """Return a replacement that turns a number counted from one into an index."""
    return lambda match: template.format(int(match[1]) - 1)


# Applied in order, each to the result of the one before.
_EVFIA: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    (r"^smooth(_l*)?\.", lambda match: f"encoders.{2 - match[0].count('l')}."),
    (r"^predict(_l*)?\.", lambda match: f"syntheses.{2 - match[0].count('l')}."),
    (r"\.0\.conv\.0\.", ".lift."),
    (r"\.1\.conv1\.", ".inner."),
    (r"\.1\.conv2\.", ".outer."),
    ("ModuleWeight", "weights"),
    ("ModuleAlpha", "down"),
    ("ModuleBeta", "across"),
    ("moduleOcclusion", "visibility"),
    (r"feature_fuse\.conv\.0", "fuse"),
]
_CBMNET: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    ("main_branch", "branch"),
    (r"^flownet\.encoder_image_flow\.conv(\d)", _from_zero("flow.frame_encoder.{}")),
    (r"^flownet\.encoder_image_flow_event\.conv(\d)", _from_zero("flow.anchor_event_encoder.{}")),
    (r"^flownet\.encoder_event\.conv(\d)", _from_zero("flow.event_encoder.{}")),
    (r"^flownet\.feat_t_refinement\.(\d)\.conv_refine", r"flow.anchors.\1"),
    (r"^flownet\.decoder_event", "flow.event_decoders"),
    (r"^flownet\.predict_flow", "flow.event_flows"),
    (r"^flownet\.conv_frame_t", "flow.anchor_reducers"),
    (r"^flownet\.conv_frame", "flow.frame_reducers"),
    (r"^flownet\.flow_fusion_block", "flow.fusion_mask"),
    (r"^flownet\.corr_refinement", "flow.refiners"),
    (r"^encoder_f\.conv", "synthesis.frame_encoder."),
    (r"^encoder_e\.conv", "synthesis.event_encoder."),
    (r"\.conv(\d)\.", _from_zero(".layers.{}.")),
    (r"conv_last\.0", "last"),
    (r"^transformer\.enc_conv", "synthesis.queries."),
    (r"^transformer\.upsample(\d)\.deconv", lambda match: f"synthesis.decoders.{int(match[1]) + 1}.upsample"),
    (r"^transformer\.conv_after_body(\d)", lambda match: f"synthesis.decoders.{int(match[1]) + 1}.merge"),
    (r"^transformer\.build_kv(\d)_syn", r"synthesis.decoders.\1.from_frames"),
    (r"^transformer\.build_kv(\d)_warp", r"synthesis.decoders.\1.from_warped"),
    (r"^transformer\.last_conv(\d)", r"synthesis.decoders.\1.to_image"),
    (r"^transformer\.decoder(\d)_1\.blocks", _from_zero("synthesis.decoders.{}.cross_blocks")),
    (r"^transformer\.decoder(\d)_2\.blocks", _from_zero("synthesis.decoders.{}.self_blocks")),
    (r"norm1\.body", "norm"),
    (r"norm2\.body", "feed_forward.norm"),
    (r"norm_kv(\d)\.body", _from_zero("memories.{}.norm")),
    (r"attn\.temperature(\d)", _from_zero("memories.{}.temperature")),
    (r"attn\.kv(\d)", _from_zero("memories.{}.key_value.mix")),
    (r"attn\.qkv", "query_key_value.mix"),
    (r"attn\.q", "queries.mix"),
    ("mix_dwconv", "spread"),
    (r"ffn\.project_in", "feed_forward.expand.mix"),
    (r"ffn\.dwconv", "feed_forward.expand.spread"),
    (r"ffn\.", "feed_forward."),
    (r"attn\.", ""),
    ("project_out", "project"),
]


def unwrap(checkpoint: Any) -> dict[str, Tensor]:
    """Return the tensors of any of the authors' layouts, without those that their networks never use."""
    for wrapper in ("state_dict", "model_state_dict"):
        if isinstance(checkpoint, Mapping) and wrapper in checkpoint:
            checkpoint = checkpoint[wrapper]
    if not isinstance(checkpoint, Mapping):
        raise EvfiError(f"holds a {type(checkpoint).__name__}, not named weights")
    tensors = {str(key).removeprefix("module."): x for key, x in checkpoint.items() if isinstance(x, Tensor)}
    return {key: x for key, x in tensors.items() if not _UNUSED.match(key)}


def recognise(tensors: Mapping[str, Tensor]) -> str:
    if any(key.startswith(("smooth", "predict")) for key in tensors):
        return "evfia"
    if any(key.startswith(("flownet.", "transformer.")) for key in tensors):
        large = len(tensors.get("encoder_f.conv0.0.weight", ())) == _LARGE_FIRST_WIDTH
        return "cbmnet_large" if large else "cbmnet"
    raise EvfiError(f"is not an E-VFIA or CBMNet checkpoint; its keys start with {list(tensors)[:3]}")


def our_key(model: str, key: str) -> str:
    for pattern, replacement in _EVFIA if model == "evfia" else _CBMNET:
        key = re.sub(pattern, replacement, key)
    return key
