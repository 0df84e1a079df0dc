"""The client side: what answers the server's tasks."""
