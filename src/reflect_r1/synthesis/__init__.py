"""Traces from a teacher."""
