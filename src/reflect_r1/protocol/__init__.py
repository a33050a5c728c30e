"""Questions, stages, prompts, parsing, rewards and rollout records. No torch."""
