"""torchvision's SSDLite on MobileNetV3, trained on COCO: the light default."""

import torch
from PIL import Image

from covey.detectors.base import Found
from covey.errors import CoveyError, missing_extra
from covey.experiment.blockage_settings import Detector
from covey.experiment.plugins import describe

try:
    from torchvision.models import detection
except (ImportError, RuntimeError):  # the latter, if it was built for another torch
    raise missing_extra("The default detector needs torchvision", "detectors") from None


class Model:
    """Its weights are fetched once, into torch's own cache."""

    def __init__(self, settings: Detector) -> None:
        weights = detection.SSDLite320_MobileNet_V3_Large_Weights.COCO_V1
        try:
            with torch.random.fork_rng(devices=[]):
                self._network = detection.ssdlite320_mobilenet_v3_large(
                    weights=weights, progress=False, score_thresh=settings.confidence
                ).eval()
        except (OSError, RuntimeError) as error:
            raise CoveyError(
                f"The default detector's weights could not be fetched. {describe(error)} Copy "
                f"{weights.url} into {torch.hub.get_dir()}/checkpoints, or set detector.hub or "
                "detector.onnx."
            ) from None
        self._prepare = weights.transforms()
        self.names = dict(enumerate(weights.meta["categories"]))

    @torch.no_grad()
    def __call__(self, image: Image.Image) -> Found:
        [found] = self._network([self._prepare(image)])
        return Found(*(found[key].numpy() for key in ("boxes", "scores", "labels")))
