"""Write the data as it stands after a review. The user's own files are only read."""

from .changes import list_changes
from .writing import write_cleaned

__all__ = ["list_changes", "write_cleaned"]
