# Baseline of Section 2: the model reconsiders its direct answer, and is shown nothing new.
extends: direct
variant: closed_loop
stages:
  reflection: {continues: answer, needs_tags: false, protects: [answer]}
prompts:
  stages:
    reflection:
      user: |-
        Review your answer critically, from the same frames. Keep it if it holds, and change it if it does not. End with "Answer:" and your final choice.
