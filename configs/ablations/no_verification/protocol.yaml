# Table 4: two stages, with Eq. 8 on the first answer alone.
extends: checkpoint
variant: no_verification
stages:
  verification: null
  arbitration: {continues: intuition, quotes: [intuition], protects: [intuition], warmup_protects: [intuition]}
prompts:
  stages:
    verification: null
    arbitration:
      system: null
      user: |-
        Your first answer was: {intuition.answer}

        It may be wrong. Start your reasoning by quoting it. Do not answer yet: first search the video again for frames that settle the question. Then give your final answer. You have {max_turns} replies in all.
