"""The training loop and the evaluation pass. They own precision, processes, checkpoints and progress."""
