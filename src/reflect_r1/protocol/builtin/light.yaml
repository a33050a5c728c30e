# The paper's stages, with budgets for a CPU. `ask` gives it to a model that stores no protocol.
extends: paper
prompts: prompts/light.yaml
overview: {max_frames: 4, eval_max_frames: 4}
search: {model: google/siglip-base-patch16-224, fps: 1, max_candidates: 256, max_frames: 4}
rewards: {min_thought: 40, max_thought: 200}
stages:
  intuition: {max_turns: 2}
  arbitration: {max_turns: 2}
