"""From samples to numbered, packed splits with their loaders."""
