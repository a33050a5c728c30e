# Baseline: one answer from the overview, with no search. Budgets are the checkpoint's own, or the paper's.
extends: checkpoint
variant: direct
replaces: [stages, prompts]
stages:
  answer: {sees_overview: true, needs_tags: false}
prompts:
  stages:
    answer:
      user: |-
        {overview}
        {question}
        {options}
        Answer from these frames alone. When there are options, give the letter of one.
