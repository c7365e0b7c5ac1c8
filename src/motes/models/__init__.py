"""Networks with their losses, the presets and the model file."""
