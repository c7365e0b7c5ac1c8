"""What `motes inspect` measures, and the page that shows it. Only `figures` and `document` draw."""
