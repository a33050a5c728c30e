"""Messages to tokens, positions and vision features, and the prefix tree that the models run on."""
