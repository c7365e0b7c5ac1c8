"""Reports of made-up scenes, and what is in them."""

import base64
import io
import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from motes.datasets.dataset import Dataset
from motes.evaluation.analysis import analyse
from motes.evaluation.bootstrap import compare
from motes.evaluation.protocols import PROTOCOLS
from motes.evaluation.scoring import assess
from motes.report.scores import report


def page_of(samples, *results, classes="abc", protocol="dense", thresholds=None, name="found"):
    """The report of one set of results, or of two."""
    assessments = [assess(samples, found, classes, PROTOCOLS[protocol], thresholds) for found in results]
    extra = {"comparison": compare(*assessments, resamples=20)} if len(results) > 1 else {}
    for at, each in enumerate(assessments):
        metrics = replace(each.metrics, split="val", model=name, analysis=analyse(each), **({} if at else extra))
        assessments[at] = replace(each, metrics=metrics)
    dataset = Dataset(Path(name), "coco", tuple(classes), tuple(range(len(classes))), {"val": list(samples)})
    return report(dataset, assessments)


def without_pictures(samples):
    return [replace(sample, readable=False) for sample in samples]


def viewer_data(page):
    return json.loads(re.search('type="application/json">(.*?)</script>', page)[1])


def pictures(page):
    files = map(base64.b64decode, re.findall('<img src="data:image/jpeg;base64,([^"]*)"', page))
    return [np.asarray(Image.open(io.BytesIO(file))) for file in files]
