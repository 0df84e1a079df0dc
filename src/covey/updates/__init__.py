"""What a client sends back, and its encoding."""
