import json

from motes.cli.console import print_table
from motes.cli.options import Json


def run(as_json: Json = False) -> None:
    """List the presets and their costs: folded, with 10 classes, at 640x640."""
    from motes.models.cost import folded_cost
    from motes.models.presets import PRESETS

    costs = {name: folded_cost(architecture.build(bands=3, classes=10)) for name, architecture in PRESETS.items()}
    rows = [(name, parameters, gflops) for name, (parameters, gflops) in costs.items()]
    header = ("name", "parameters", "gflops")
    if as_json:
        print(json.dumps([dict(zip(header, row, strict=True)) for row in rows], indent=1))
    else:
        print_table(header, rows)
