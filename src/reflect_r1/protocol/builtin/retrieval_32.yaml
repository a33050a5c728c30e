# Baseline of Table 2: one-shot retrieval of 32 frames.
extends: retrieval_8
variant: retrieval_32
search: {max_frames: 32}
