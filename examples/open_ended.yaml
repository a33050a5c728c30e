extends: checkpoint
judge: examples.open_ended:close_enough
