"""One file for each model: what it needs from the stream, and how that becomes its inputs."""

from evfi_ros.stream.models.base import Model
from evfi_ros.stream.models.cbmnet import CbmnetModel
from evfi_ros.stream.models.deblur import DeblurModel
from evfi_ros.stream.models.evfia import EvfiaModel
from evfi_ros.stream.models.realtime import RealtimeModel

MODELS: dict[str, type[Model]] = {
    "realtime": RealtimeModel,
    "evfia": EvfiaModel,
    "cbmnet": CbmnetModel,
    "cbmnet_large": CbmnetModel,
    "deblur": DeblurModel,
}
