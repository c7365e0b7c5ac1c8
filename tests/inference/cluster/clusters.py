"""Inputs to spread, and a two-node Ray cluster that stays on the loopback interface."""

import secrets
import tempfile
from contextlib import contextmanager

import numpy as np
import pytest
import rasterio

from motes.datasets.synthetic import make_scene
from tests.datasets.maps import UTM, place


@contextmanager
def two_nodes():
    """Yields a `ray.cluster_utils.Cluster` with one CPU a node."""
    # A short path, because Ray's sockets lie in it.
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory(dir="/tmp") as folder:
        settings = {
            "RAY_TMPDIR": folder,
            "RAY_AUTH_TOKEN": secrets.token_hex(),  # Or Ray would write one into the home folder.
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system this means: listen on loopback.
            "RAY_enable_worker_prestart": "0",
            "RAY_worker_niceness": "0",  # Or workers starve on a busy machine.
        }
        for name, value in settings.items():
            patch.setenv(name, value)
        from ray._private import node, ray_constants
        from ray.cluster_utils import Cluster

        patch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", False)
        # With the dashboard and reporting both off, this process still asks clouds' metadata services and calls home.
        patch.setattr(node.Node, "start_api_server", lambda *_, **__: None)
        # So does the search for TPUs, unless their number is given.
        each = {"num_cpus": 1, "resources": {"TPU": 0}, "include_log_monitor": False}
        cluster = Cluster()
        try:
            cluster.add_node(**each, include_dashboard=False, no_monitor=True)
            cluster.add_node(**each)
            cluster.wait_for_nodes()
            yield cluster
        finally:
            cluster.shutdown()


def save_mosaic(path):
    """A georeferenced raster of 1,536 x 1,024 px, whose top left holds no data."""
    pixels = np.tile(make_scene(1, (768, 512))[0], (2, 2, 1)).clip(1)
    pixels[:600, :900] = 0
    profile = {"crs": UTM, "transform": place(), "nodata": 0, "dtype": "uint8"}
    with rasterio.open(path, "w", "GTiff", 1536, 1024, 3, **profile) as file:
        file.write(pixels.transpose(2, 0, 1))
    return path


def assert_same_predictions(found, expected):
    """To the last bit, and in the same order."""
    found, expected = list(found), list(expected)
    assert sum(len(prediction.detections) for prediction in expected) > 20
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_equal(*(vars(x) | {"detections": vars(x.detections)} for x in (ours, theirs)))
