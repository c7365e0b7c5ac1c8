"""The one path from pixels to boxes."""
