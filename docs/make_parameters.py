"""Prints docs/parameters.md from the settings' declarations: python docs/make_parameters.py > docs/parameters.md."""

from pydantic import BaseModel

from evfi_ros.ros.options import NodeOptions, PlayerOptions
from evfi_ros.stream.settings import LIVE, Settings, allowed_values
from evfi_ros.training.recipe import Recipe


def table(kind: type[BaseModel]) -> str:
    rows = ["| Name | Default | Values | Meaning |", "| --- | --- | --- | --- |"]
    for name, field in kind.model_fields.items():
        default = "required" if field.is_required() else "" if field.default in (None, "", (), {}) else field.default
        rows.append(f"| `{name}` | {default} | {allowed_values(field)} | {field.description} |")
    return "\n".join(rows)


print(f"""# Topics and parameters

<!-- Made by docs/make_parameters.py. Change that, or the declarations that it reads. -->

## Topics of `evfi_node`

| Topic | Type | QoS | Notes |
| --- | --- | --- | --- |
| `image_raw` (in) | `Image` or `CompressedImage` | Reliable if every publisher is | The type is found from the publisher. |
| `events` (in) | Any with the fields of `EventPacket` or of `dvs_msgs/EventArray` | Best effort, depth 1000 | Likewise. |
| `camera_info` (in) | `CameraInfo` | As the publisher's | Never waited for. |
| `sync_topic`'s value (in) | Any that begins with a header | Reliable if every publisher is | Only its stamps are read. |
| `interpolated/image_raw` | `Image` | Reliable | The input's `frame_id` and encoding; Bayer and YUV become RGB. |
| `interpolated/camera_info` | `CameraInfo` | Reliable | One for each image, with its header; all zeros if none came. |
| `interpolated/confidence` | `Image`, `32FC1` | Reliable | Expected error in grey levels: 0 is certain. Made on demand. |
| `interpolated/synced/image_raw`, `camera_info` | `Image`, `CameraInfo` | Reliable | With `sync_topic`: a frame at each of its stamps. |
| `interpolated/preview` | `Image`, `rgb8` | Reliable | Camera, events and output side by side. Made on demand. |
| `/diagnostics` | `DiagnosticArray` | Reliable | Once a second; see [troubleshooting](troubleshooting.md). |

The `qos_overrides` parameters change the outputs' QoS.

## Settings

Each is a keyword argument of `Interpolator`, a ROS parameter, a launch argument, and a flag (`--time-offset`) of the
commands that use it.
{", ".join(f"`{name}`" for name in sorted(LIVE))} can change while the stream runs; a new `factor` ends a `rate`. As a ROS parameter, an
empty string unsets a setting, and so does 0 for `rate`.

{table(Settings)}

## Only in `evfi_node`

{table(NodeOptions)}

## `evfi_player`

{table(PlayerOptions)}

## Training recipes

{table(Recipe)}""")
