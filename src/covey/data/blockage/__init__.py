"""Boxes or frames from cameras, with beams and link status, as windows with a horizon."""
