"""Honour or refuse what `accelerate launch` was told, on its command line or in its config file."""

import os
from dataclasses import replace

from accelerate.utils import parse_flag_from_env

from ..config import Config
from ..errors import InputError
from ..loaders.launcher import users_variable

SHARDING = {
    "ACCELERATE_USE_DEEPSPEED": "DeepSpeed",
    "ACCELERATE_USE_FSDP": "FSDP",
    "ACCELERATE_USE_MEGATRON_LM": "Megatron-LM",
    "ACCELERATE_USE_PARALLELISM_CONFIG": "a parallelism config",
}
PRECISIONS = {"no": "fp32", "bf16": "bf16", "fp16": "fp16"}


def refuse_sharding() -> None:
    """Checkpoints and methods rely on every process holding all the weights."""
    for variable, name in SHARDING.items():
        if parse_flag_from_env(variable):
            raise InputError(
                f"This run was launched with {name}, which fastplm does not support: every process holds the whole "
                "model. Launch it with --multi_gpu instead."
            )


def launched_precision(precision: str) -> str:
    """Our --precision, or the launcher's --mixed_precision where ours is `auto`."""
    launched = os.environ.get("ACCELERATE_MIXED_PRECISION", "no")
    if launched == "no" and not users_variable("ACCELERATE_MIXED_PRECISION", "mixed_precision"):
        return precision  # the launcher says "no" when it was told nothing
    if launched not in PRECISIONS:
        raise InputError(f"The launcher's --mixed_precision {launched} is not supported. Use no, bf16 or fp16.")
    if precision not in ("auto", PRECISIONS[launched]):
        raise InputError(f"--precision {precision} contradicts the launcher's --mixed_precision {launched}. Drop one.")
    return PRECISIONS[launched]


def with_launched_compiler(config: Config) -> Config:
    """The launcher's --dynamo_backend inductor is our --compile."""
    backend = os.environ.get("ACCELERATE_DYNAMO_BACKEND", "no").lower()
    if backend == "no":
        return config
    if backend != "inductor" or config.compile is False:
        raise InputError(f"The launcher's --dynamo_backend {backend} cannot be honoured. Drop it, and use --compile.")
    return replace(config, compile=True)
