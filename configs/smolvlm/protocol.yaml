# The paper's stages with few frames and short prompts, so that SmolVLM2-256M trains on two CPU cores.
extends: paper
prompts: prompts.yaml
overview: {max_frames: 2, eval_max_frames: 2}
search: {model: google/siglip-base-patch16-224, fps: 1, max_frames: 1}
rewards: {min_thought: 20, max_thought: 200}
max_turn_tokens: 96
stages:
  intuition: {max_turns: 3}
  arbitration: {max_turns: 3}
