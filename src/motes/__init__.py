"""Motes finds small objects in large images."""
