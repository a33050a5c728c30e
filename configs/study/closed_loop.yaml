# Section 2's baseline: the model reviews its first answer, and is shown nothing new.
extends: checkpoint
variant: closed_loop
stages:
  verification: null
  arbitration: {quotes: [], tools: [], max_turns: 1, protects: [intuition]}
prompts:
  stages:
    arbitration: {user: Review}
