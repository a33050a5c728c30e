"""The SFT and SD-GRPO trainers, advantages and the tree pass."""
