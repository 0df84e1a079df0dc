"""Export a model, and use it without torch."""
