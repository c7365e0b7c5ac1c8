import pytest

from motes.evaluation.protocols import PROTOCOLS
from motes.evaluation.scoring import score
from tests.evaluation.scenes import as_coco, percent, random_scenes, run_pycocotools

ALL = {"": (0, 1e10)}
COCO = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, 1e10)}
TINY = {"verytiny": (0, 8**2), "tiny": (8**2, 16**2)}
PARAMETERS = {
    "coco": ([1, 10, 100], ALL | COCO),
    "dense": ([10**6], ALL | TINY | COCO),
    "aitod": ([1, 100, 1500], ALL | TINY | {"small": (16**2, 32**2), "medium": (32**2, 1e10)}),
    "soda-d": ([100], {"": (0, 1024), "eS": (0, 144), "rS": (144, 400), "gS": (400, 1024), "Normal": (1024, 2000)}),
}


@pytest.mark.parametrize("name", PARAMETERS)
@pytest.mark.parametrize("seed", range(8))
def test_equals_pycocotools(name, seed):
    crowded = seed == 0  # More than 100 detections of a class in an image.
    samples, results = random_scenes(seed, images=3, detections=700) if crowded else random_scenes(seed)
    caps, bands = PARAMETERS[name]
    dataset, found = as_coco(samples, results, 4)
    if name == "soda-d":
        regions = {tuple(row["bbox"]) for row in dataset["annotations"] if row["category_id"] == 3}
        rows = dataset["annotations"]
        dataset["annotations"] = [row for row in rows if not (row["iscrowd"] and tuple(row["bbox"]) in regions)]
    oracle = run_pycocotools(dataset, found, maxDets=caps, areaRng=list(bands.values()))
    precision = oracle["precision"][..., -1]
    expected = {f"AP{band}": percent(precision[..., column]) for column, band in enumerate(bands)}
    expected |= {"AP50": percent(precision[0, ..., 0]), "AP75": percent(precision[5, ..., 0])}
    for column, cap in enumerate(caps):
        expected["AR" if name == "dense" else f"AR{cap}"] = percent(oracle["recall"][..., 0, column])

    metrics = score(samples, results, "abcd", PROTOCOLS[name])

    assert {key: metrics.summary[key] for key in expected} == pytest.approx(expected, abs=1e-9)
    assert [row.AP for row in metrics.per_class] == pytest.approx([percent(precision[:, :, k, 0]) for k in range(4)])
