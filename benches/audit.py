"""`fastplm train` beside cleanlab, plain cross-entropy and training on the true labels, on one frozen backbone.

    python benches/audit.py train.csv --test test.csv --truth train_truth.csv --image-size 126

The three tables are any that `fastplm train` reads; --truth lists the training images with their true labels, and
serves only to score. The peers follow cleanlab's tutorials: float32 features through a plain DataLoader, then
five-fold logistic regression. Each peer gets its best regularisation for each figure, judged on the true labels.
"""

import argparse
import tempfile
import time
from pathlib import Path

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

import fastplm
from fastplm.audit import f1_score
from fastplm.config import Config
from fastplm.defaults import DEFAULT_MODEL
from fastplm.sources import read_samples

STRENGTHS = (1e-4, 1e-3, 1e-2, 1e-1)


class Photos(Dataset):
    def __init__(self, files: list[str], size: int, card: dict) -> None:
        self.files = files
        steps = [
            transforms.Resize((size, size)),
            transforms.ToTensor(),
            transforms.Normalize(card["mean"], card["std"]),
        ]
        self.transform = transforms.Compose(steps)

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> torch.Tensor:
        return self.transform(Image.open(self.files[index]).convert("RGB"))


@torch.no_grad()
def embed(files: list[str], name: str, size: int) -> np.ndarray:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    sized = {"img_size": size} if timm.get_pretrained_cfg(name).fixed_input_size else {}
    model = timm.create_model(name, pretrained=True, num_classes=0, **sized).eval().to(device)
    loader = DataLoader(Photos(files, size, model.pretrained_cfg), 64, num_workers=joblib.cpu_count())
    return torch.cat([model(batch.to(device)).cpu() for batch in loader]).numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("train", type=Path)
    parser.add_argument("--test", type=Path, required=True)
    parser.add_argument("--truth", type=Path, required=True)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--image-size", type=int, default=126)
    parser.add_argument("--methods", nargs="+", default=["plm", "forward"])
    args = parser.parse_args()
    train, test, truth = (read_samples(table, Config()) for table in (args.train, args.test, args.truth))
    true_label = dict(zip(truth.paths, truth.labels, strict=True))
    classes, given = np.unique(train.labels, return_inverse=True)
    true = np.searchsorted(classes, [true_label[path] for path in train.paths])
    print("| Run | Accuracy | F1 of the list | Flagged | Seconds |\n|---|--:|--:|--:|--:|")

    def report(name: str, results: list[tuple[float, np.ndarray, float]]) -> None:
        accuracies, lists, times = zip(*results, strict=True)
        f1, flagged = max(((f1_score(found, true != given), found) for found in lists), key=lambda pair: pair[0])
        accuracy, seconds = max(accuracies), min(times)
        print(f"| {name} | {100 * accuracy:.1f} | {f1:.3f} | {flagged.mean():.1%} | {seconds:.0f} |", flush=True)

    for method in args.methods:
        with tempfile.TemporaryDirectory() as scratch:
            start = time.perf_counter()
            options = {"model": args.model, "image_size": args.image_size, "freeze": True, "cache_dir": scratch}
            run = fastplm.train(args.train, f"{scratch}/run", test=args.test, method=method, **options)
            suspect = dict(zip(run.labels["path"].to_pylist(), run.labels["suspect"].to_pylist(), strict=True))
            flagged = np.array([suspect[path] for path in train.paths], bool)
            report(f"fastplm, `{method}`", [(run.metrics["test_accuracy"], flagged, time.perf_counter() - start)])

    start = time.perf_counter()
    features, test_features = np.split(embed(train.images + test.images, args.model, args.image_size), [len(train)])
    embedding = time.perf_counter() - start

    def peer(labels: np.ndarray, strength: float, clean_first: bool) -> tuple[float, np.ndarray, float]:
        start = time.perf_counter()
        model, kept = LogisticRegression(C=strength, max_iter=300), np.ones(len(labels), bool)
        if clean_first:
            probs = cross_val_predict(model, features, labels, cv=5, method="predict_proba")
            kept = ~find_label_issues(labels, probs, n_jobs=1)
        model.fit(features[kept], labels[kept])
        flagged = ~kept if clean_first else model.predict(features) != given
        accuracy = np.mean(classes[model.predict(test_features)] == np.array(test.labels))
        return float(accuracy), flagged, embedding + time.perf_counter() - start

    for name, labels in {"cleanlab": given, "Cross-entropy": given, "True labels": true}.items():
        report(name, [peer(labels, strength, name == "cleanlab") for strength in STRENGTHS])


if __name__ == "__main__":
    main()
