"""PLM on CIFAR-100, with the settings of Zhao et al., CVPR 2024. The paper says ResNet-32; its code has ResNet-34."""

from fastplm.recipe import Recipe

RECIPE = Recipe(
    "cifar100",
    settings={"model": "resnet34_cifar"},
    paper={
        "epochs": 50,
        "batch_size": 128,
        "lr": 0.05,
        "weight_decay": 1e-3,
        "milestones": (0.8,),
        "milestone_factor": 0.01,
    },
    labels=("noisy",),
)

if __name__ == "__main__":
    RECIPE.main()
