"""An experiment as a Flower app: a ServerApp, a ClientApp, and what writes them."""
