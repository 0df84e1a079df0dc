"""Simulated Wi-Fi captures: the demo's home, and van der Linden's house and pilot."""
