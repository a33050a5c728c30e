# Control: the tokens that all stages write for a question are spent on more samples of the first stage instead.
extends: checkpoint
variant: majority_vote
vote_temperature: 0.7
