"""Ways to move tasks and replies. They hold no learning logic."""
