"""What all the pages share: the image viewer, the theme and the HTTP client, as files that need no build step."""

from pathlib import Path

SHARED_ASSETS = Path(__file__).parent
