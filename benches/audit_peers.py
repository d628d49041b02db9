"""What users do without fastplm, as cleanlab's tutorials have it: float32 features through a plain DataLoader, then
logistic regression, with or without five folds and cleanlab first."""

import time
from typing import Any, NamedTuple

import joblib
import numpy as np
import timm
import torch
from cleanlab.filter import find_label_issues
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms


class Attempt(NamedTuple):
    test_predictions: np.ndarray
    predictions: np.ndarray
    kept: np.ndarray
    seconds: float


class Photos(Dataset):
    def __init__(self, images: list[Any], size: int, card: dict) -> None:
        self.images = images
        steps = [
            transforms.Resize((size, size), transforms.InterpolationMode(card["interpolation"])),
            transforms.ToTensor(),
            transforms.Normalize(card["mean"], card["std"]),
        ]
        self.transform = transforms.Compose(steps)

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> torch.Tensor:
        image = self.images[index]
        opened = Image.fromarray(image.squeeze()) if isinstance(image, np.ndarray) else Image.open(image)
        return self.transform(opened.convert("RGB"))


@torch.no_grad()
def embed(images: list[Any], name: str, size: int) -> tuple[np.ndarray, float]:
    start = time.perf_counter()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    sized = {"img_size": size} if timm.get_pretrained_cfg(name).fixed_input_size else {}
    model = timm.create_model(name, pretrained=True, num_classes=0, **sized).eval().to(device)
    loader = DataLoader(Photos(images, size, model.pretrained_cfg), 64, num_workers=joblib.cpu_count())
    # Copied, because a ViT's output is a view that would keep all its tokens in memory.
    return torch.cat([model(batch.to(device)).cpu().clone() for batch in loader]).numpy(), time.perf_counter() - start


def attempt(features: np.ndarray, labels: np.ndarray, test: np.ndarray, strength: float, cleanlab: bool) -> Attempt:
    start = time.perf_counter()
    model = LogisticRegression(C=strength, max_iter=300)
    kept = np.ones(len(labels), bool)
    if cleanlab:
        probs = cross_val_predict(model, features, labels, cv=5, method="predict_proba")
        kept = ~find_label_issues(labels, probs, n_jobs=1)
    model.fit(features[kept], labels[kept])
    return Attempt(model.predict(test), model.predict(features), kept, time.perf_counter() - start)
