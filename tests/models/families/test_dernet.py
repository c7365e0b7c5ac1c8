import json
from dataclasses import asdict, replace
from itertools import product

import onnxruntime
import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

from motes.models.families.dernet import DERNET_M, DERNET_S, DERNetConfig
from motes.nn import LGE, LGEW, FDHead, fold
from motes.utils.errors import MotesError
from tests.nn.checks import flat, randomised

# Layer: its name, and its parameters in DERNet-S and DERNet-M with 80 classes. Layers 2, 4, 12, 16, 20, 22 and 26 are
# in the paper's Tables 8 and 10; the others are worked out from the blocks' definitions.
LAYERS = {
    0: ("down1", 696, 1_160),
    1: ("down2", 10_464, 26_064),
    2: ("stage2", 18_336, 40_896),
    3: ("down3", 83_136, 186_912),
    4: ("stage3", 51_680, 115_680),
    5: ("down4", 230_720, 518_880),
    6: ("stage4", 39_650, 88_482),
    7: ("down5", 276_864, 622_656),
    8: ("stage5", 56_904, 127_314),
    9: ("pool", 92_736, 208_224),
    10: ("attention", 141_216, 315_504),
    12: ("enhance4", 3_843, 5_763),
    14: ("top_down4", 55_300, 123_945),
    16: ("enhance3", 3_203, 4_803),
    18: ("top_down3", 25_284, 56_601),
    20: ("enhance2", 8_835, 13_251),
    22: ("top_down2", 18_880, 42_180),
    23: ("shrink3", 57_760, 129_840),
    25: ("bottom_up3", 18_372, 41_049),
    26: ("head", 346_705, 767_690),
}
# For K = 1, 2, 4 and, within each, S = 1, 2, 3.
TABLE_14 = {
    "enhance4": (3_843, 5_572, 7_301, 5_572, 9_029, 12_486, 9_030, 15_943, 22_856),
    "enhance3": (3_203, 4_644, 6_085, 4_644, 7_525, 10_406, 7_526, 13_287, 19_048),
    "enhance2": (8_835, 9_700, 10_565, 9_700, 11_429, 13_158, 11_430, 14_887, 18_344),
}
TINY = DERNetConfig((8, 8, 16, 16, 32), (16, 16, 32, 32), (16, 16, 16, 16), 16)
AS_IN_THE_TEXT = replace(TINY, orientations=2, scalar_gate=True, wavelet_kernel=5, wavelet_levels=2, p4=True)


def network(config, classes=10, bands=3):
    torch.manual_seed(0)
    body = config.body(bands)
    return nn.Sequential(body, config.head(body, classes, 64, 1.0))


def stored(module):
    return sum(parameter.numel() for parameter in module.parameters())


def as_the_paper_counts(module):
    """The tables count as parameters three kinds of constant that Motes does not store."""
    count = stored(module)
    for block in module.modules():
        if isinstance(block, LGE) and not block.bank.filters.requires_grad:
            count += block.bank.groups * block.bank.filters.numel()  # Each channel's copy of the fixed filters.
        if isinstance(block, LGEW):
            count += 32 * block.bank.groups  # Each channel's Haar taps, forward and inverse.
        if isinstance(block, FDHead):
            count += 16  # The numbers of the box bins.
    return count


@pytest.mark.parametrize(("config", "column"), [(DERNET_S, 1), (DERNET_M, 2)], ids=["S", "M"])
def test_layers_match_tables_8_and_10(config, column):
    body, head = network(config, classes=80)
    counts = [(name, as_the_paper_counts(layer)) for name, layer in [*body.named_children(), ("head", head)]]
    assert counts == [(row[0], row[column]) for row in LAYERS.values()]


@pytest.mark.parametrize("learnable", [False, True])
@pytest.mark.parametrize(("column", "bank"), list(enumerate(product((1, 2, 4), (1, 2, 3)))))
def test_enhancers_match_table_14(column, bank, learnable):
    body = replace(DERNET_S, orientations=bank[0], scales=bank[1], learnable_filters=learnable).body(3)
    assert body.enhance2.bank.filters.requires_grad == learnable
    for name, row in TABLE_14.items():
        assert as_the_paper_counts(body.get_submodule(name)) == row[column]


@pytest.mark.parametrize(
    ("config", "training", "deployed", "gflops"),
    [(DERNET_S, 1_533_794, 1_312_226, 13.3), (DERNET_M, 3_426_744, 2_928_504, 29.4)],
    ids=["S", "M"],
)
def test_totals_match_the_paper(config, training, deployed, gflops):
    net = network(config)
    assert as_the_paper_counts(net) == training
    folded = fold(net)
    # The paper's 1.3M and 2.9M are counted with DEConv folded and nothing else.
    net[1].detail.conv = fold(net[1].detail.conv)
    assert as_the_paper_counts(net) == deployed
    assert stored(folded) == pytest.approx(deployed, rel=0.01)
    assert not any(isinstance(module, nn.BatchNorm2d) for module in folded.modules())
    with FlopCounterMode(display=False) as counter:
        folded.to("meta")(torch.empty(1, 3, 640, 640, device="meta"))
    # Faster and WTConv spend extra multiplications to save passes over memory.
    assert gflops < counter.get_total_flops() / 1e9 < gflops * 1.06


@pytest.mark.parametrize(("config", "strides"), [(DERNET_M, (4, 8)), (AS_IN_THE_TEXT, (4, 8, 16))])
def test_body_declares_its_levels_and_every_parameter_is_used(config, strides):
    body, head = net = network(config, bands=5)
    levels = body(torch.randn(2, 5, 32, 96))
    assert body.strides == strides
    assert [x.shape for x in levels] == [(2, c, 32 // s, 96 // s) for c, s in zip(body.widths, strides, strict=True)]
    sum(output.sum() for output in flat(head(levels))).backward()
    assert [name for name, parameter in net.named_parameters() if parameter.grad is None] == []


def test_options_reach_the_blocks():
    body = AS_IN_THE_TEXT.body(3)
    assert [stage.block.gate.norm.num_features for stage in (body.stage2, body.stage3, body.top_down2)] == [1, 1, 1]
    assert [level.bands.kernel_size for level in body.enhance2.mixer.levels] == [(5, 5), (5, 5)]


@pytest.mark.parametrize("config", [DERNET_S, AS_IN_THE_TEXT])
def test_folded_channels_last_network_equals_the_trainable_one(config):
    net, images = randomised(network(config)).double().eval(), torch.randn(2, 3, 64, 32).double()
    folded = fold(net).to(memory_format=torch.channels_last)
    assert_close(folded(images.to(memory_format=torch.channels_last)), net(images))


def test_config_and_state_dict_rebuild_the_network():
    net, images = randomised(network(AS_IN_THE_TEXT)).eval(), torch.randn(1, 3, 32, 32)
    rebuilt = network(DERNetConfig(**json.loads(json.dumps(asdict(AS_IN_THE_TEXT))))).eval()
    rebuilt.load_state_dict(net.state_dict())
    assert_close(rebuilt(images), net(images), atol=0, rtol=0)


@pytest.mark.parametrize(
    "change",
    [{"neck_widths": (8, 8)}, {"stage_widths": (8, 8, 8, 0)}, {"head_width": 40}, {"scales": 0}, {"wavelet_kernel": 4}],
)
def test_impossible_config_is_refused_by_name(change):
    with pytest.raises(MotesError, match=next(iter(change))):
        replace(DERNET_S, **change)


def test_training_compiles_as_one_graph():
    net = network(AS_IN_THE_TEXT).to(memory_format=torch.channels_last)
    images = torch.randn(2, 3, 64, 64).to(memory_format=torch.channels_last)
    assert_close(torch.compile(net, fullgraph=True, backend="eager")(images), net(images))


def test_onnx_export_has_free_height_and_width():
    net = fold(randomised(network(TINY)))
    sides = {2: 32 * torch.export.Dim("rows"), 3: 32 * torch.export.Dim("columns")}
    program = torch.onnx.export(
        net, (torch.randn(1, 3, 64, 96),), dynamic_shapes=(sides,), optimize=False, verbose=False
    )
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    for size in ((32, 32), (160, 64)):
        images = torch.randn(1, 3, *size)
        outputs = session.run(None, {session.get_inputs()[0].name: images.numpy()})
        assert_close([torch.from_numpy(output) for output in outputs], flat(net(images)), atol=1e-4, rtol=1e-4)
