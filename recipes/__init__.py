"""The paper's settings, one file per data set."""
