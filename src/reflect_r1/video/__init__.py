"""Decoding, the frame store, embedding and search. Knows no language model."""
