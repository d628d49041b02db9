"""The list's cost on made-up features with a tenth of the labels wrong: twins, outliers and the estimate.

python benches/features_scale.py --images 1000000 --classes 14
"""

import argparse
import resource
import time

import torch

from fastplm.audit.outliers import find_outliers
from fastplm.audit.twins import find_twins
from fastplm.audit.verdicts import f1_score
from fastplm.out_of_sample import estimate_noise

WIDTH = 384
SPREAD = 0.2  # of the classes' centres, against 1 within a class


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--images", type=int, default=1_000_000)
    parser.add_argument("--classes", type=int, default=14)
    args = parser.parse_args()
    torch.manual_seed(0)
    true_labels = torch.randint(args.classes, (args.images,))
    features = (SPREAD * torch.randn(args.classes, WIDTH))[true_labels]
    for piece in features.split(10_000):
        piece += torch.randn_like(piece)
    labels = torch.where(torch.rand(args.images) < 0.1, torch.randint_like(true_labels, args.classes), true_labels)

    start = time.process_time()
    twins = find_twins(features, args.classes)
    find_outliers(features, labels, twins)
    verdict = estimate_noise(features, labels, args.classes, twins=twins).verdict
    f1 = f1_score((verdict.predicted != labels).numpy(), (true_labels != labels).numpy())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{args.images:,} images: {time.process_time() - start:.0f} CPU seconds, {peak:.2f} GiB, F1 {f1:.3f}")


if __name__ == "__main__":
    main()
