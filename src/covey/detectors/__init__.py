"""Pretrained object detectors, which turn a camera's frames into boxes."""
