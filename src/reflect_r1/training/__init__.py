"""The SFT and SD-GRPO trainers, advantages and the tree pass."""

import reflect_r1.backbones  # noqa: F401  (before TRL imports bitsandbytes)
