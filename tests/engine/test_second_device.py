"""Runs on a simulated accelerator, which catches a tensor left on the host where no GPU is at hand."""

import subprocess
import sys
from pathlib import Path

CHOSEN = [
    "methods/test_survey.py::test_a_misspelt_class_is_suspect_and_a_rare_one_says_that_it_was_not_judged",
    "methods/test_methods.py::test_one_epoch_on_identical_images_with_a_lone_and_an_absent_class",
    "methods/test_methods.py::test_crop_strategies[torch-emphasized-fast]",
    "engine/test_resume.py::test_ctrl_c_saves_the_very_step",
    "test_training.py::test_a_pretrained_backbone_moves_only_unless_frozen[False-fast]",
    "methods/test_adaptation.py::test_neither_half_learns_from_the_others_labels[0]",
    "runs/test_corrections.py::test_the_model_learns_a_kept_label_against_its_own_view",
]


def test_every_method_keeps_its_tensors_on_the_device():
    command = [sys.executable, "-m", "pytest", "-p", "second_device", "--tb=short", "--show-capture=no", *CHOSEN]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "operations ran on the simulated device" in done.stdout and "\n0 operations" not in done.stdout
