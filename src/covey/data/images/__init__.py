"""Clients from images: folders of classes, a table of files, or MedMNIST arrays."""
