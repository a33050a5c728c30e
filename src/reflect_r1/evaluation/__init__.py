"""Running a model on questions, and scoring its answers."""
