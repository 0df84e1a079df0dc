"""Built-in networks, and the model as a value that can be sent."""
