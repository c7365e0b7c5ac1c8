"""From a model file to a Hugging Face repository, with a page that describes it."""

import logging
import os
import re

from motes.checkpoint.card import ModelCard
from motes.checkpoint.hub import Repository
from motes.checkpoint.weights import MODEL_NAME
from motes.inference.backends.exported import refuse_exported
from motes.inference.detector import Detector, load
from motes.utils.errors import MotesError

logger = logging.getLogger(__name__)

README = "README.md"
_TEMPLATE = """\
---
library_name: motes
pipeline_tag: object-detection
tags:
- small-object-detection
---

# {title}

A detector of small objects in large images, for the Python package Motes.

```sh
motes predict photos/ --model {repository} --out found.csv
```

```python
import motes

found = motes.load("{repository}").predict("photo.jpg")
```

## Model

{facts}

## Classes

Unless you pass a threshold, each class uses its own confidence threshold.

| Class | Threshold |
|---|---:|
{classes}

## Scores

{scores}

## Terms of use

{license}
"""


def push(
    model: Detector | str | os.PathLike[str], repository: str, *, public: bool = False, overwrite: bool = False
) -> str:
    """Upload a model and a README made from its card in one commit, and return a name that loads just that commit.

    Args:
        model: A model file, a run's folder or a loaded detector.
        repository: The repository as `owner/name`. It is created if it does not exist.
        public: Let anyone see it. Without this a new repository is private, and a public one is refused.
        overwrite: Replace the repository's model and README. Its other files are never touched.
    """
    from huggingface_hub import CommitOperationAdd, HfApi
    from huggingface_hub.errors import RepositoryNotFoundError

    target = Repository.parse(repository)
    if target.revision or target.path:
        raise MotesError(f"models are pushed to the top of the main branch: name {Repository(target.name)} alone")
    source = model if isinstance(model, Detector) else load(model, "cpu")
    if source.path is None:
        raise MotesError(f"{source.name} has no model file to push")
    refuse_exported(source.path, "pushing")

    hub = HfApi(library_name="motes")
    with target.explaining_errors(MODEL_NAME):
        try:
            state = hub.model_info(target.name)
        except RepositoryNotFoundError:
            hub.create_repo(target.name, private=not public)
            state = hub.model_info(target.name)
        if not (public or state.private):
            raise MotesError(f"{target} is public: pass `public=True` to let anyone have the model")
        taken = sorted({file.rfilename for file in state.siblings or []} & {MODEL_NAME, README})
        if taken and not overwrite:
            raise MotesError(f"{target} already holds {' and '.join(taken)}: pass `overwrite=True` to replace it")
        if public and state.private:  # Opening it would publish its other files and its history too.
            logger.warning("%s is private and stays so: change that in its settings on the hub", target)
        files = [
            CommitOperationAdd(MODEL_NAME, source.path),
            CommitOperationAdd(README, readme(source.card, target).encode(errors="replace")),
        ]
        # With a parent the commit fails, and replaces nothing, if someone else has pushed since the checks.
        commit = hub.create_commit(target.name, files, commit_message="Upload a Motes model", parent_commit=state.sha)
    return str(Repository(target.name, commit.oid))


def readme(card: ModelCard, repository: Repository) -> str:
    """The repository's page. It is made from the model card alone, which holds no local path."""
    facts = {
        "Family": card.architecture["family"],
        "Boxes": "oriented" if card.oriented else "horizontal",
        "Bands": card.bands,
        "Scale": f"images are resized to {card.imgsz} px" if card.imgsz else f"{card.scale:g}",
        "Ground resolution": card.resolution and f"{card.resolution:.3g} m per pixel",
    }
    classes = zip(card.classes, card.thresholds, strict=True)
    return _TEMPLATE.format(
        title=_plain(repository.name.partition("/")[2]),
        repository=repository,
        facts="\n".join(f"- {name}: {_plain(str(value))}" for name, value in facts.items() if value),
        classes="\n".join(f"| {_plain(name)} | {threshold:.3f} |" for name, threshold in classes),
        scores=_scores(card.scores),
        license=_plain(card.license) or "The author has stated none.",
    )


def _scores(scores: dict[str, float]) -> str:
    rows = [f"| {_plain(name)} | {value:.1f} |" for name, value in scores.items() if name != "images"]
    if not rows:
        return "None were recorded."
    count = f"{scores['images']:,.0f}" if "images" in scores else "the"
    introduction = f"On {count} validation images, which also tuned the thresholds.\n"
    return "\n".join([introduction, "| Metric | Percent |", "|---|---:|", *rows])


def _plain(text: str) -> str:
    """One line that Markdown shows as it is."""
    return re.sub(r"[\\`*_\[\]<>|&#~$]", r"\\\g<0>", " ".join(text.split()))
