import re
from pathlib import Path

import torch


def test_the_examples_of_the_page_run_and_teach_the_blocks():
    page = Path(__file__).parents[2].joinpath("docs", "own-model.md").read_text(encoding="utf-8")
    torch.manual_seed(0)
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    for block in (names["resnet"].layer1[1], names["detector"].backbone.blocks[1], names["regressor"]):
        assert all(parameter.grad.isfinite().all() for parameter in block.parameters())
        assert any(parameter.grad.any() for parameter in block.parameters())
