"""What every architecture must do. A network is built once and taken through all of it, since building is slow."""

import json

import torch

from motes.geometry.candidates import candidates_above
from motes.inference.backends.base import BackendInfo
from motes.inference.backends.exported import read_exported, write_exported
from motes.models.network import PADDING, Targets
from motes.models.registry import describe, from_description
from motes.models.serialization import load_model, save_model
from motes.models.to_onnx import drift, forward_graph
from motes.nn.epilogue import fuse_epilogues
from motes.nn.folding import fold
from tests.made import hasten_norms, plain_card
from tests.models.batches import IMAGES, START, TARGETS


def keeps_the_contract(architecture, oriented, folder):
    torch.manual_seed(0)
    network = architecture.build(4, 2, oriented).train()
    # With their initial statistics, norms let the maps fade until all scores are equal but for rounding.
    hasten_norms(network, 0.5)
    learns_from_objects_and_from_none(network)
    network.eval()
    with torch.no_grad():
        odd = torch.randn(1, 4, network.stride, 3 * network.stride)
        predictions = network(odd)
        rows = predictions[0].shape[1]
        shapes = [(1, rows, 4 + oriented), (1, rows, 2), *[(1, rows)] * network.uncertain]
        assert [values.shape for values in predictions] == shapes
        assert all(values.isfinite().all() for values in predictions)
        folds_to_the_same_candidates(network, odd, predictions)
        survives_saving(network, architecture, folder / "m.safetensors", odd, predictions)
    if network.capturable:
        never_reads_a_value(network.train())


def learns_from_objects_and_from_none(network):
    for labels in (torch.full((4,), PADDING), TARGETS.labels):
        network.zero_grad()
        terms = network.loss(IMAGES, TARGETS._replace(labels=labels), START)
        sum(terms.values()).backward()
        assert all(term.isfinite() for term in terms.values())
        assert terms["class"] > 0
        assert (terms["box"] != 0) == (labels is TARGETS.labels)
        assert all(x.grad is None or x.grad.sum().isfinite() for x in network.parameters())
    assert next(x for x in network.parameters() if x.requires_grad).grad.any()
    network.zero_grad()


def folds_to_the_same_candidates(network, images, predictions):
    ranked = predictions[1].flatten().sort(descending=True).values[:60]
    gap = (ranked[2:-1] - ranked[3:]).argmax() + 2
    threshold = (ranked[gap] + ranked[gap + 1]).item() / 2
    folded = fold(network)
    fuse_epilogues(folded)
    both = folded.candidates(folded.scan(images), threshold), candidates_above(predictions, threshold)
    rows, expected = (torch.column_stack([column for column in found if column is not None]) for found in both)
    assert rows.shape == expected.shape == (gap + 1, 7 + network.oriented + network.uncertain)
    assert (rows[None] - expected[:, None]).abs().amax(2).amin(1).max() < 5e-3


def survives_saving(network, architecture, path, images, predictions):
    card = plain_card(4, "ab", architecture=describe(architecture), oriented=network.oriented)
    save_model(path, network, card)
    loaded, loaded_card = load_model(path)
    path.unlink()
    assert json.loads(loaded_card.to_json()) == json.loads(card.to_json())
    assert from_description(loaded_card.architecture) == architecture
    torch.testing.assert_close(loaded(images), predictions, atol=1e-3, rtol=1e-4)


def never_reads_a_value(network):
    """Tensors on the meta device have shapes but no values, so whatever would wait for a GPU fails here."""
    targets = Targets(*(column.to("meta") for column in TARGETS[:3]))
    terms = network.to("meta").loss(IMAGES.to("meta"), targets, START.to("meta"))
    assert all(term.is_meta for term in terms.values())


def exports_faithfully(architecture, oriented, folder):
    torch.manual_seed(0)
    network = architecture.build(4, 2, oriented).train()
    network.loss(IMAGES, TARGETS, START)
    card = plain_card(4, "ab", architecture=describe(architecture), oriented=oriented)
    write_exported(folder / "m.onnx", forward_graph(network.eval(), 4), card, BackendInfo.of(network))
    assert drift(read_exported(folder / "m.onnx")[0].engine, network, 4) is None
