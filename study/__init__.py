"""The paper's experiments at a size that two CPU cores can run. See docs/results.md."""
