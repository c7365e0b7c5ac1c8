import json

from motes.cli.console import print_table
from motes.cli.options import Json


def run(as_json: Json = False) -> None:
    """List the presets and their costs: at inference, with 10 classes, at 640x640."""
    from motes.workflows.models import list_models

    rows = list_models()
    if as_json:
        print(json.dumps(rows, indent=1))
    else:
        print_table(tuple(rows[0]), [tuple(row.values()) for row in rows])
