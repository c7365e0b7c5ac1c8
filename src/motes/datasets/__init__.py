"""Labelled images and the formats that store them."""
