"""From files to each client's samples. None of this runs on the server."""
