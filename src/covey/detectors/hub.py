"""Any object detector that transformers loads, from the Hugging Face hub or from a folder."""

import torch
from PIL import Image

from covey.detectors.base import Found, unloadable
from covey.errors import missing_extra
from covey.experiment.blockage_settings import Detector

try:
    from transformers import AutoImageProcessor, AutoModelForObjectDetection
except ImportError:
    raise missing_extra("detector.hub needs transformers", "detectors") from None


class Model:
    """Code that a model's repository brings along is never run."""

    def __init__(self, settings: Detector) -> None:
        name, self._confidence = settings.hub, settings.confidence
        try:
            with torch.random.fork_rng(devices=[]):
                self._network = AutoModelForObjectDetection.from_pretrained(
                    name, trust_remote_code=False
                ).float()
                self._processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        except ImportError:
            raise missing_extra(
                f"detector.hub: {name} needs timm or torchvision", "detectors"
            ) from None
        except Exception as error:  # the hub's and the loaders' errors share no narrower base
            raise unloadable(name, error) from None
        self.names = self._network.config.id2label

    @torch.no_grad()
    def __call__(self, image: Image.Image) -> Found:
        outputs = self._network(**self._processor(images=image, return_tensors="pt"))
        [found] = self._processor.post_process_object_detection(
            outputs, threshold=self._confidence, target_sizes=[(image.height, image.width)]
        )
        return Found(*(found[key].numpy() for key in ("boxes", "scores", "labels")))
