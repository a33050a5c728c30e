# The paper's stages, with a fifth of its overview and fewer, smaller searches.
extends: paper
overview: {max_frames: 128, eval_max_frames: 128, max_tokens: 2048}
search: {max_frames: 4, max_frame_tokens: 128}
stages:
  intuition: {max_turns: 4}
  arbitration: {max_turns: 4}
