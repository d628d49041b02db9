"""PLM on STL-10, for the activation maps of Zhao et al., CVPR 2024. Add --noise sym:0.2, and then see `fastplm maps`.

The paper gives no settings for this set, so these are CIFAR-10's. Its ResNet keeps a 12 x 12 map at this size.
"""

from fastplm.recipe import Recipe

RECIPE = Recipe(
    "stl10",
    settings={"model": "resnet18_cifar", "image_size": 96, "crop_ratio": 1.0, "pad": 12},
    paper={"epochs": 50, "batch_size": 128, "lr": 0.01, "weight_decay": 1e-2},
)

if __name__ == "__main__":
    RECIPE.main()
