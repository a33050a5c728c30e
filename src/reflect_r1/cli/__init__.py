"""The commands and scripts."""
