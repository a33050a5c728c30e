"""Converting, checking, splitting and mixing question sets. No model is asked."""
