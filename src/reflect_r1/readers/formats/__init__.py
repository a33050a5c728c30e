"""One file for each name that `--benchmark` and `--format` take. Each defines `FORMAT`, and is found by itself."""
