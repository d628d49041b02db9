"""PLM on Clothing1M, with the settings of Zhao et al., CVPR 2024."""

from fastplm.recipe import Recipe

RECIPE = Recipe(
    "clothing1m",
    settings={"model": "resnet50.tv_in1k", "image_size": 224, "crop_ratio": 224 / 256, "pad": 0},
    paper={
        "epochs": 30,
        "batch_size": 128,
        "lr": 0.01,
        "weight_decay": 1e-3,
        "milestones": (1 / 3, 2 / 3),
        "balanced": True,
    },
)

if __name__ == "__main__":
    RECIPE.main()
