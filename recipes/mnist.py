"""PLM on MNIST, with the settings of Zhao et al., CVPR 2024. Add noise with, say, --noise pair:0.45."""

from fastplm.recipe import Recipe

RECIPE = Recipe(
    "mnist",
    settings={"model": "lenet5", "image_size": 28, "flip": False},
    paper={"epochs": 50, "batch_size": 128, "lr": 0.05, "weight_decay": 1e-4, "pad": 4},
)

if __name__ == "__main__":
    RECIPE.main()
