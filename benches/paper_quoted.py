"""Figures quoted from Zhao et al., CVPR 2024, and its supplement. None of them was measured here."""

SYNTHETIC = ("sym:0.2", "sym:0.5", "pair:0.2", "pair:0.45")
INSTANCE = ("idn:0.2", "idn:0.3", "idn:0.4", "idn:0.5")
REAL = ("real",)

_ACCURACY: dict[tuple[str, tuple[str, ...]], dict[str, tuple[float, ...]]] = {
    ("mnist", SYNTHETIC): {
        "decoupling": (97.58, 95.66, 97.37, 84.01),
        "co-teaching": (96.35, 92.01, 95.38, 89.17),
        "dmi": (98.87, 96.96, 98.81, 96.45),
        "class2simi": (99.11, 98.33, 98.97, 98.33),
        "forward": (98.47, 97.78, 98.82, 91.02),
        "dual-t": (98.82, 98.24, 98.86, 92.47),
        "t-revision": (98.86, 98.41, 99.07, 96.42),
        "volminnet": (98.82, 98.13, 99.11, 99.10),
        "plm": (99.32, 98.96, 99.40, 99.39),
    },
    ("cifar10", SYNTHETIC): {
        "decoupling": (87.11, 77.62, 88.93, 70.55),
        "co-teaching": (78.09, 67.16, 79.18, 68.58),
        "dmi": (84.65, 70.62, 87.66, 80.30),
        "class2simi": (84.92, 70.02, 87.27, 75.47),
        "forward": (85.49, 74.33, 89.33, 69.99),
        "dual-t": (89.79, 77.97, 89.59, 74.39),
        "t-revision": (89.41, 83.68, 91.16, 81.88),
        "volminnet": (90.19, 84.09, 91.55, 86.12),
        "plm": (91.10, 85.08, 92.84, 91.80),
        "plm-f": (89.45, 81.94, 91.29, 74.90),
        "plm-d": (90.95, 85.38, 93.15, 91.10),
        "plm-r": (91.33, 85.22, 92.69, 91.33),
        "plm-v": (91.75, 84.10, 93.40, 86.91),
        "ctrr": (93.02, 84.96, 92.81, 68.54),
        "plm-ctrr": (93.16, 86.59, 92.96, 78.56),
        "dividemix": (95.71, 94.77, 92.65, 68.67),
        "plm-dividemix": (96.06, 95.12, 96.01, 76.27),
    },
    ("cifar100", SYNTHETIC): {
        "decoupling": (69.71, 48.30, 66.65, 43.82),
        "co-teaching": (44.89, 32.19, 45.78, 28.98),
        "dmi": (51.89, 32.02, 43.63, 32.22),
        "class2simi": (49.78, 32.02, 53.39, 36.04),
        "forward": (58.70, 39.82, 60.12, 37.99),
        "dual-t": (65.61, 50.07, 71.08, 52.25),
        "t-revision": (61.14, 40.01, 60.56, 49.44),
        "volminnet": (67.70, 57.99, 71.65, 61.21),
        "plm": (69.54, 60.44, 72.67, 61.90),
        "plm-f": (68.19, 58.59, 70.94, 55.47),
        "plm-d": (69.44, 60.84, 71.90, 68.38),
        "plm-r": (67.52, 50.81, 70.58, 56.85),
        "plm-v": (70.95, 62.37, 74.55, 64.05),
        "ctrr": (71.61, 65.53, 69.94, 46.17),
        "plm-ctrr": (72.06, 66.00, 70.44, 46.84),
        "dividemix": (76.72, 73.12, 76.62, 47.01),
        "plm-dividemix": (79.96, 74.20, 79.93, 47.19),
    },
    ("cifar10", INSTANCE): {
        "co-teaching": (88.43, 86.40, 80.85, 62.63),
        "dmi": (89.99, 86.87, 80.74, 63.92),
        "forward": (89.62, 86.93, 80.29, 65.91),
        "ptd": (89.33, 85.33, 80.59, 64.58),
        "meidtm": (91.38, 87.68, 82.63, 72.17),
        "plm": (91.41, 88.60, 83.98, 76.87),
        "bltm": (76.70, 72.12, 65.44, 56.77),
        "plm-bltm": (89.73, 87.47, 84.40, 76.28),
        "causalnl": (79.66, 76.58, 72.86, 67.75),
        "plm-causalnl": (81.44, 78.86, 75.52, 73.20),
    },
    ("clothing1m", REAL): {
        "co-teaching": (56.79,),
        "t-revision": (60.15,),
        "forward": (69.91,),
        "dmi": (70.12,),
        "dual-t": (70.97,),
        "volminnet": (71.67,),
        "ptd": (72.42,),
        "plm": (73.30,),
    },
    ("animal10n", REAL): {
        "ce": (79.4,),
        "dropout": (81.3,),
        "nested": (81.3,),
        "selfie": (81.8,),
        "plc": (83.4,),
        "instancegm": (84.6,),
        "plm": (85.08,),
    },
}
_TRANSITION_ERROR = {"forward": (0.35, 0.60, 0.27, 0.74), "plm-forward": (0.16, 0.32, 0.23, 0.62)}

QUOTED = {
    ("accuracy", dataset, method, noise): value
    for (dataset, noises), rows in _ACCURACY.items()
    for method, values in rows.items()
    for noise, value in zip(noises, values, strict=True)
}
QUOTED |= {
    ("error of T", "cifar10", method, noise): value
    for method, values in _TRANSITION_ERROR.items()
    for noise, value in zip(SYNTHETIC, values, strict=True)
}
QUOTED |= {
    ("seconds", "cifar10", "plm", "sym:0.5"): 35.56 * 60,
    ("seconds", "cifar10", "forward", "sym:0.5"): 19.21 * 60,
}
"""By measure, data set, method and noise. The times are from one RTX 3090, at a noise that the paper leaves open."""


def compared_methods(dataset: str, noises: list[str]) -> list[str]:
    rows = [rows for (name, listed), rows in _ACCURACY.items() if name == dataset and set(noises) & set(listed)]
    return list(dict.fromkeys(method for row in rows for method in row)) or ["forward", "plm"]
