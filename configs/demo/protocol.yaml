# The paper's stages and rewards, with prompts and frames small enough for a model trained from scratch.
extends: paper
prompts: prompts.yaml
overview: {max_frames: 2, eval_max_frames: 2, max_frame_tokens: 4}
search: {model: google/siglip-base-patch16-224, max_frame_tokens: 4, max_frames: 2}
rewards: {min_thought: 10, max_thought: 80}
max_turn_tokens: 24
stages:
  intuition: {max_turns: 2}
  arbitration: {max_turns: 2}
