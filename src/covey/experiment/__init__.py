"""The experiment file: its schema, loading and the shipped recipes."""
