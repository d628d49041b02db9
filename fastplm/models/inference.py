"""A finished model at work: in 16 bits where that is faster, and with the classes that float32 would give."""

import copy
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .cpu_kernels import avoid_faulty_kernels

HALF_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
CLOSE_CALL = 0.03
"""Of the spread of an image's logits. If its best two are closer, rounding may have swapped them."""


class Outputs(NamedTuple):
    logits: Tensor
    features: Tensor


class Inference:
    def __init__(self, model: Any, device: torch.device, precision: str) -> None:
        """`model` has a single head, and is left as it is."""
        self.device = device
        self.exact = copy.deepcopy(model).requires_grad_(False).eval().to(device, memory_format=torch.channels_last)
        avoid_faulty_kernels(self.exact)
        self.half_type = HALF_TYPES.get(precision)
        self.quick = self.exact
        if self.half_type:  # autocast would convert the weights again in every call
            self.quick = copy.deepcopy(self.exact)
            for layer in self.quick.modules():
                if type(layer) in (nn.Linear, nn.Conv2d):
                    layer.to(self.half_type)

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Outputs:
        outputs = self._run(self.quick, images, self.half_type)
        if self.half_type is None:
            return outputs
        best = outputs.logits.topk(2, 1).values
        is_clear = best[:, 0] - best[:, 1] >= CLOSE_CALL * (best[:, 0] - outputs.logits.amin(1))
        close_calls = torch.where(~is_clear)[0]
        if len(close_calls):
            outputs.logits[close_calls] = self._run(self.exact, images[close_calls], None).logits
        return outputs

    def _run(self, model: Any, images: Tensor, half_type: torch.dtype | None) -> Outputs:
        with torch.autocast(self.device.type, half_type, enabled=half_type is not None):
            features = model.forward_head(model.forward_features(images), pre_logits=True).flatten(1).float()
        head = self.exact.get_classifier()
        with torch.autocast(self.device.type, enabled=False):
            return Outputs(torch.addmm(head.bias, features, head.weight.flatten(1).T), features)
