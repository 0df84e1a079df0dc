"""Follow a sensor as it sends, and turn its windows into events."""
