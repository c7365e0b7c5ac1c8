"""The built-in model families and their presets."""
