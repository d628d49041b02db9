"""The loaders and storages by name. It imports nothing, so that a command line can list them at once."""

LOADERS = {"torch": "TorchLoader", "dali": "DaliLoader", "ffcv": "FfcvLoader"}
"""Each name's class, in the module `NAME_loader`."""
LOADER_CHOICES = ("auto", *LOADERS)
STORAGE_CHOICES = ("auto", "raw", "jpeg")
