# Baseline of Table 2: a direct answer from 32 evenly spaced frames.
extends: direct
variant: uniform_32
overview: {max_frames: 32, eval_max_frames: 32}
