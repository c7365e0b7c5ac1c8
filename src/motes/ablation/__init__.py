"""Comparing variants of a model that were trained alike."""
