"""Simulated Wi-Fi captures, for the demo."""
