"""Rollouts as HTML, for notebooks and pages."""
