"""PLM on CIFAR-10, with the settings of Zhao et al., CVPR 2024. Add --noise sym:0.5, or CIFAR-10N's --labels worst."""

from fastplm.recipe import Recipe

RECIPE = Recipe(
    "cifar10",
    settings={"model": "resnet18_cifar"},
    paper={"epochs": 50, "batch_size": 128, "lr": 0.01, "weight_decay": 1e-2},
    labels=("aggre", "random1", "random2", "random3", "worst"),
    under_instance_noise={"model": "resnet34_cifar"},
)

if __name__ == "__main__":
    RECIPE.main()
