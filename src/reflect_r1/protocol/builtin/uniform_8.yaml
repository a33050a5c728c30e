# Baseline of Table 2: a direct answer from 8 evenly spaced frames.
extends: direct
variant: uniform_8
overview: {max_frames: 8, eval_max_frames: 8}
