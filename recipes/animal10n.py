"""PLM on Animal-10N, with the settings of Zhao et al., CVPR 2024. They state no epochs; 100 is the set's custom."""

from fastplm.recipe import Recipe

RECIPE = Recipe(
    "animal10n",
    settings={"model": "vgg19_bn", "pretrained": False, "image_size": 64, "pad": 0},
    paper={"epochs": 100, "batch_size": 128, "lr": 0.01, "weight_decay": 1e-2},
)

if __name__ == "__main__":
    RECIPE.main()
