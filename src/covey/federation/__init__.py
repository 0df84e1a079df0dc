"""The server side: the round loop and the tasks that it sends."""
