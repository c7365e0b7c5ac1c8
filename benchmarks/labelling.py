"""`motes label` with a simulated labeller: python -m benchmarks.labelling [--tasks seeds ships] [--seconds 15]

For each few-label task in MOTES_DATA/fewshot, a labeller who knows the true boxes works on the unlabelled images
through the code behind the page, and takes the patches in the order that it offers. An action is to draw a box, to
reject a suggestion, to finish a patch or to press Train. A suggestion is right if it has the class of an object and
IoU 0.5 with it, and is then accepted as it is, with its patch. Drawing over a wrong one replaces it in one action.

Labelling everything takes one action for each object and image, and one to train. The labeller gets a third of that,
and trains after a third and two thirds of those actions, and at the end. Both final models train for the same time and
are scored on the task's test images. The labeller picks the largest patch size, up to the default, at which a patch
holds 25 objects or fewer on average.
"""

import argparse
import logging
import math
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from torchvision.ops import box_iou

import motes
from benchmarks.common import data, hardware, print_table
from motes.labelling.labels import LabelClass, Mark
from motes.labelling.patches import patches_of
from motes.labelling.review import SAME_OBJECT_IOU
from motes.workflows.label import open_project

TASKS = ("cherries", "craters", "defects", "marrow", "seeds", "ships")
RIGHT_IOU = 0.5
OBJECTS_A_PATCH = 25


class Labeller:
    def __init__(self, project, dataset, seconds):
        self.project, self.seconds = project, seconds
        self.truth = {sample.name: sample.annotations for sample in dataset.samples}
        self.labelled = {name: set() for name in self.truth}
        self.actions = self.accepted = 0
        self.waits = []
        for label, name in enumerate(dataset.classes):
            project.store.set_class(label + 1, LabelClass(name))
        objects = sum(len(labels.boxes) for labels in self.truth.values())
        for side in (512, 256, 128):
            if objects <= OBJECTS_A_PATCH * sum(len([*patches_of(sample.size, side)]) for sample in dataset.samples):
                break
        project.store.set_patch_size(side)

    def work(self, budget):
        """Label until the next patch would leave no action for the last training."""
        trainings, pending = [budget / 3, 2 * budget / 3], False
        while place := self.project.next_place():
            changes, actions, rows, accepted = self.review(place)
            if self.actions + actions + 1 > budget:
                break
            self.project.edit(str(place), place.image, changes)
            self.labelled[place.image].update(rows)
            self.actions, self.accepted, pending = self.actions + actions, self.accepted + accepted, True
            if trainings and trainings[0] <= self.actions < budget - 1 and any(self.labelled.values()):
                trainings, pending = [due for due in trainings if due > self.actions], False
                self.train()
                self.wait_for_candidates()
        if pending:
            self.train()

    def review(self, place):
        """The changes that finish a patch, their actions, the true objects that they label, and how many were free."""
        truth, patch = self.truth[place.image], place.patch
        touching = ((truth.boxes[:, :2] < patch[2:]) & (truth.boxes[:, 2:] > patch[:2])).all(1)
        rows = sorted(set(np.flatnonzero(touching).tolist()) - self.labelled[place.image])
        shown = [each for each in self.project.suggestions(place) if each["score"] >= each["threshold"]]
        ious = box_iou(torch.tensor([x["box"] for x in shown]).reshape(-1, 4), torch.from_numpy(truth.boxes).float())
        changes, missing, wrong = {f"finished-{patch}": Mark("finished", patch)}, set(rows), set()
        for at, each in enumerate(shown):
            right = [row for row in missing if ious[at, row] >= RIGHT_IOU and truth.labels[row] + 1 == each["label"]]
            if right:
                missing.remove(max(right, key=lambda row: ious[at, row]))
            else:
                wrong.add(at)
            changes[each["key"]] = (
                Mark("object", tuple(each["box"]), each["label"]) if right else Mark("rejected", tuple(each["box"]))
            )
        for row in missing:
            changes[f"drawn-{row}"] = Mark("object", tuple(truth.boxes[row].tolist()), int(truth.labels[row]) + 1)
            replaced = max(wrong, key=lambda at: ious[at, row], default=None)
            if replaced is not None and ious[replaced, row] > SAME_OBJECT_IOU:
                wrong.remove(replaced)
        return changes, len(missing) + len(wrong) + 1, rows, len(rows) - len(missing)

    def train(self):
        """Also times the wait from pressing Train to the suggestions on the next patch."""
        project, began = self.project, time.perf_counter()
        project.train(self.seconds)
        while project.jobs.running:
            time.sleep(0.05)
        if project.jobs.failure:
            raise SystemExit(project.jobs.failure["message"])
        if place := project.next_place():
            project.suggestions(place)
        self.waits.append(time.perf_counter() - began)
        self.actions += 1

    def wait_for_candidates(self):
        """A person takes longer over one patch than the model takes to look through the candidates for the next."""
        seen = None
        while seen != (seen := len(self.project.model.patches)):
            for _ in range(2):
                self.project.jobs.submit(lambda: None).result()


def measure(task, seconds):
    labelled, test = (motes.open_dataset(data("fewshot") / task / part) for part in ("labelled", "test"))
    objects = sum(len(sample.annotations.boxes) for sample in labelled.samples)
    everything = objects + len(labelled.samples) + 1
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "images")).mkdir()
        for sample in labelled.samples:
            shutil.copy(sample.path, folder / sample.name)
        with open_project(folder) as project:
            project.jobs.submit(lambda: None).result()  # Torch loads while a person labels the first patch.
            labeller = Labeller(project, labelled, seconds)
            labeller.work(math.floor(everything / 3))
        full = motes.train(labelled, out=Path(scratch, "full"), minutes=seconds / 60, progress=False)
        scores = [motes.evaluate(model, test, split="all").summary["AP50"] for model in (full, project.model_file)]
    found = sum(map(len, labeller.labelled.values()))
    return (
        task,
        everything,
        scores[0],
        labeller.actions,
        scores[1],
        f"{found} of {objects}",
        labeller.accepted,
        labeller.waits[0],
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tasks", nargs="+", default=TASKS)
    parser.add_argument("--seconds", type=float, default=15, help="of each training; the page's shortest is 15")
    options = parser.parse_args()
    logging.getLogger("motes").setLevel(logging.ERROR)
    header = "task", "actions for everything", "its AP50", "actions with suggestions", "their AP50", "objects labelled"
    rows = (measure(task, options.seconds) for task in options.tasks)
    print_table(f"A simulated labeller, {hardware()}", [*header, "of them accepted", "first suggestions, s"], rows)


if __name__ == "__main__":
    main()
