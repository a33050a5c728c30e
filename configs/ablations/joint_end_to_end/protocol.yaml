# Table 4. The change is in the training settings; this only names it for the tables.
extends: checkpoint
variant: joint_end_to_end
