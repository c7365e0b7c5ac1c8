"""The training loop: steps, with a report, a validation or a saved state now and then."""

import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from motes.datasets.dataset import Dataset
from motes.drawing.batches import save_batch
from motes.drawing.plots import save_curves
from motes.evaluation.calibration import choose_operating_point
from motes.models.network import Network
from motes.models.serialization import save_model
from motes.nn.devices import free_memory, set_seed
from motes.training.budget import Budget
from motes.training.callbacks import Callback, Status, StopTraining
from motes.training.data.augment import render
from motes.training.data.cache import ImageCache
from motes.training.data.patches import cut_patches
from motes.training.data.sampler import CropSampler, Plan
from motes.training.few_labels import thresholds_from_training_images
from motes.training.folder import MetricsLog, RunFolder
from motes.training.hard_negatives import false_positives
from motes.training.memory import MicroBatches
from motes.training.process_group import ProcessGroup
from motes.training.run import Run
from motes.training.schedule import learning_rate
from motes.training.step import GPU_READ_STEPS, TrainStep
from motes.training.validation import Validator
from motes.utils.device_errors import unless_out_of_memory
from motes.utils.errors import MotesError

logger = logging.getLogger(__name__)

SAVE_EVERY_SECONDS = 20.0
# A state that takes longer to write is saved that much less often.
_QUICK_SAVE_SECONDS = 0.4
_LOG_ROWS = 200
# With less free memory, the CUDA graphs are given up for each validation, and captured again after it.
_VALIDATION_BYTES = 2**30
# Validations before the last take at most this fraction of the time, and are at least this far apart.
_VALIDATION_FRACTION = 0.03
_LEAST_PROGRESS_BETWEEN = 0.1
_LEAST_STEPS_BETWEEN = 50
_ROUNDING = 1e-9
# The last validation may take this fraction of a budget in minutes. Then the files are written and the process ends.
_FINAL_FRACTION = 0.08
_CLOSING_SECONDS = 1.5
# Hard negatives are mined at these fractions of training, and after the first only if that takes little of the time.
_MINING_POINTS, _MINING_FRACTION = (0.3, 0.6), 0.06


class Trainer:
    """Takes a new or resumed run to its end. The main process calls `fit`, and any others call `follow`.

    Args:
        started: When the command began, on `time.monotonic`.
        saved: The tensors of the state to resume from.
    """

    def __init__(
        self,
        run: Run,
        network: Network,
        dataset: Dataset,
        folder: RunFolder,
        device: torch.device,
        started: float,
        saved: Mapping[str, Tensor] | None = None,
        group: ProcessGroup | None = None,
    ) -> None:
        assert run.config.cache_mb and run.config.batch and run.config.crop
        self._run, self._folder, self._device = run, folder, device
        self._group = group = group or ProcessGroup()
        own_batch = group.local_batch(run.config.batch)
        self._micro = MicroBatches.of(own_batch, run.config.crop, run.config.micro_batch)
        self._own_pixels = own_batch * run.config.crop**2
        cache_seed, self._crop_seed = ((run.request.seed or 0, 2 * group.rank + use) for use in (0, 1))
        patches = cut_patches(dataset.split("train"), run.card, dataset.gsd)
        new_cache = partial(ImageCache, patches, run.card, run.eight_bit)
        self._cache = self._fitting_cache(
            lambda megabytes: new_cache(megabytes, self._own_pixels, cache_seed, device, group.warn)
        )
        self.train_step = TrainStep(network, run.config, self._cache, run.compilation, group)
        if saved:
            self.train_step.restore(saved)
        validator = partial(Validator, dataset, card=run.card, device=device)
        self._miner = validator("train") if group.is_main and run.config.hard_negatives else None
        self._validator = None
        if group.is_main:
            self._validator = validator("val") if "val" in dataset.splits else self._miner or validator("train")
        self._budget = Budget(run, started)
        self._masked_classes = len(run.card.classes) if dataset.partially_labelled else 0
        self._sampler: CropSampler | None = None
        self._losses: list[dict[str, float]] = []
        self._callbacks: Sequence[Callback] = ()
        self._stopping = False

    def fit(self, callbacks: Sequence[Callback] = ()) -> None:
        run, self._callbacks = self._run, callbacks
        with closing(self._cache), closing(self.train_step), closing(MetricsLog(self._folder, run)) as log:
            try:
                self._within_memory(self._draw_batch)
                self._take_steps(log)
                self._finish(log)
            except KeyboardInterrupt:
                if run.best is None and run.step:
                    self._save_unscored("training stopped before its first validation")
                raise
        self._notify(lambda callback: callback.on_train_end(self._folder.model))

    def follow(self) -> None:
        """Take each step together with the main process, which does everything else."""
        run = self._run
        with closing(self._cache), closing(self.train_step):
            while run.progress < 1:
                # Only the main process saves its random state, so the others reseed at each step.
                set_seed(self._device, np.random.SeedSequence((*self._crop_seed, run.step)).generate_state(1)[0])
                self.step()
                run.step, run.progress = run.step + 1, self._group.broadcast_number(run.progress)

    def step(self) -> dict[str, Tensor]:
        """Learn from the batch of the run's current step."""
        return self._within_memory(lambda: self.train_step.step(self._plans(), self._run.step, self._run.progress))

    def _fitting_cache(self, new_cache: Callable[[float], ImageCache]) -> ImageCache:
        wanted = megabytes = self._run.config.cache_mb or 0
        while not (cache := unless_out_of_memory(partial(new_cache, megabytes))):
            if (megabytes := megabytes / 2) < 1:
                raise MotesError(f"{self._device} has too little memory for the training images: free some")
        if megabytes < wanted:
            self._group.warn(f"{self._device} ran out of memory: continuing with a cache of {megabytes:.0f} MB")
        return cache

    def _within_memory[T](self, action: Callable[[], T]) -> T:
        """Call `action`, and halve the micro-batches for as long as it runs out of memory."""
        while (result := unless_out_of_memory(lambda: [action()])) is None:
            if not (smaller := self._micro.halved(self.train_step.network)):
                size, advice = f"{self._micro.batch} crops of {self._micro.crop} px", "lower cache_mb"
                raise MotesError(f"{self._device} has too little memory for {size}: free some, or {advice}")
            self._micro, self._sampler = smaller, None
            self.train_step.reset(smaller.crop)
            parts = f"{smaller.count} parts of {smaller.batch} crops of {smaller.crop} px"
            self._group.warn(f"{self._device} ran out of memory: continuing with each step in {parts}")
        return result[0]

    def _plans(self) -> list[Plan]:
        run, micro = self._run, self._micro
        contents = self._cache.at(run.step)
        if self._sampler is None or self._sampler.contents is not contents:
            config = replace(run.config, batch=micro.batch, crop=micro.crop)
            self._sampler = CropSampler(
                contents, config, run.card.bands, run.card.oriented, self._masked_classes, run.hard_negatives
            )
        seed = (*self._crop_seed, run.step)
        return [self._sampler.plan((*seed, part) if part else seed) for part in range(micro.count)]

    def _draw_batch(self) -> None:
        plan, cache, card = self._plans()[0], self._cache, self._run.card
        seams, warps, starts, colours = (torch.from_numpy(column).to(self._device) for column in plan[:4])
        crops = render(cache.pixels, cache.gain, cache.offset, seams, warps, starts, colours, self._micro.crop)
        save_batch(crops.cpu().numpy(), plan[4:7], card.classes, self._folder.batch, card.band_means, card.band_spreads)

    def _for_prediction(self) -> Network:
        """The averaged weights, with room on the device to run them."""
        if self._device.type == "cuda" and free_memory(self._device) < _VALIDATION_BYTES:
            self.train_step.reset()
        return self.train_step.ema.network

    def _take_steps(self, log: MetricsLog) -> None:
        run, next_save = self._run, self._save_state()
        while run.progress < 1:
            row = int(run.progress * _LOG_ROWS)
            terms = self.step()
            self._budget.advance(self._reserve())
            if self._stopping:  # Only here, since the other processes have already begun this step.
                run.progress = 1.0
            self._group.broadcast_number(run.progress)
            if self._device.type == "cpu" or run.step % GPU_READ_STEPS == 0:
                self._report(self._read_loss(terms))
            if self._losses and int(run.progress * _LOG_ROWS) > row:
                self._log_losses(log)
            self._mine_if_due()
            if self._validation_due():
                self._validate(log, self._budget.left() - self._reserve())
                self._stop_if_stalled()
            if time.monotonic() >= next_save:
                next_save = self._save_state()

    def _mine_if_due(self) -> None:
        run, allowance = self._run, _MINING_FRACTION * self._budget.seconds
        if not self._miner or run.minings >= sum(point <= run.progress < 1 for point in _MINING_POINTS):
            return
        run.minings += 1
        if (self._miner.seconds or 0) < allowance / 2:
            for name, boxes in false_positives(*self._miner.predict(self._for_prediction(), allowance)).items():
                run.hard_negatives.setdefault(name, []).extend(boxes)
            self._sampler = None
            self._budget.pause()

    def _report(self, loss: float) -> None:
        run = self._run
        status = Status(run.progress, self._budget.expected_left(), loss, run.best, run.step, run.epoch)
        self._notify(lambda callback: callback.on_progress(status))

    def _notify(self, event: Callable[[Callback], None]) -> None:
        for callback in self._callbacks:
            try:
                event(callback)
            except StopTraining:
                self._stopping = True

    def _stop_if_stalled(self) -> None:
        run = self._run
        best_epoch = max(
            (row["epoch"] for row in run.history if row.get("validation/AP", -1) == run.best), default=None
        )
        if run.config.patience and best_epoch is not None and run.epoch - best_epoch >= run.config.patience:
            logger.info("stopping early: validation mAP has not improved since epoch %.3g", best_epoch)
            self._stopping = True

    def _read_loss(self, terms: Mapping[str, Tensor]) -> float:
        values = {f"loss/{name}": term.item() for name, term in terms.items()}
        if math.isfinite(loss := sum(values.values())):
            self._losses.append(values)
        return loss

    def _log_losses(self, log: MetricsLog) -> None:
        run, rows = self._run, self._losses
        means = {name: sum(row[name] for row in rows) / len(rows) for name in rows[0]}
        log.add({**means, "lr": learning_rate(run.config, run.step, run.progress)})
        self._losses = []

    def _reserve(self) -> float:
        """Seconds to keep for the last validation and for closing."""
        if not (validator := self._validator):
            return _CLOSING_SECONDS
        expected = validator.seconds or validator.work / self._own_pixels * self._budget.step_seconds
        return min(1.2 * expected + 0.5, _FINAL_FRACTION * self._budget.seconds) + _CLOSING_SECONDS

    def _validation_due(self) -> bool:
        """Counted in steps, so that a repeated run validates at the same ones."""
        run = self._run
        if not (self._validator and self._validator.held_out) or run.progress > 1 - _LEAST_PROGRESS_BETWEEN / 2:
            return False
        # Early stopping needs several validations within its patience, whatever they cost.
        if run.config.patience and run.step - run.validated_at >= run.config.patience * run.epoch_steps / 2:
            return True
        earlier = run.progress * run.validated_at / run.step
        if interval := run.config.val_interval:
            return (run.progress + _ROUNDING) // interval > (earlier + _ROUNDING) // interval
        gap = max(self._validator.work / self._own_pixels / _VALIDATION_FRACTION, _LEAST_STEPS_BETWEEN)
        return run.step - run.validated_at >= gap and run.progress - earlier >= _LEAST_PROGRESS_BETWEEN

    def _validate(self, log: MetricsLog, allowance: float) -> bool:
        """Score the EMA weights, and save them if they are the best so far. Returns whether they could be scored."""
        run, validator = self._run, self._validator
        run.validated_at = run.step
        assessment = validator(self._for_prediction(), allowance) if validator else None
        self._budget.pause()
        if not (validator and assessment):
            return False
        if not validator.held_out:
            thresholds = thresholds_from_training_images(assessment, run.config.tune, run.card.architecture["family"])
            card = replace(run.card, thresholds=thresholds)
            save_model(self._folder.model, self.train_step.ema.network, card)
            return True
        metrics = assessment.metrics
        scores = {name: value for name in ("AP", "AP50", "F1") if (value := metrics.summary[name]) is not None}
        self._budget.tick()
        log.add({f"validation/{name}": value for name, value in scores.items()})
        logger.info("step %d: mAP %.1f, AP50 %.1f on %d images", run.step, scores["AP"], scores["AP50"], metrics.images)
        # A validation that was cut short is not comparable, and later weights are usually better.
        if run.best is None or scores["AP"] >= run.best or not validator.complete:
            run.best = scores["AP"]
            point = choose_operating_point(assessment, run.config.tune)
            card = replace(run.card, **point._asdict(), scores=scores | {"images": metrics.images})
            save_model(self._folder.model, self.train_step.ema.network, card)
        self._notify(lambda callback: callback.on_validation(metrics))
        return True

    def _finish(self, log: MetricsLog) -> None:
        if skipped := self.train_step.skipped:
            if skipped >= self._run.step:
                raise MotesError(f"nothing was learnt: the loss or its gradient was not finite in all {skipped} steps")
            logger.warning("skipped %d of %d steps, whose loss or gradient was not finite", skipped, self._run.step)
        if not self._validate(log, self._budget.left() - _CLOSING_SECONDS) and self._run.best is None:
            self._save_unscored("there were no validation objects")
        save_curves(self._run.history, self._folder.curves)
        self._run.finished = True
        self._save_state()

    def _save_unscored(self, reason: str) -> None:
        save_model(self._folder.model, self.train_step.ema.network, self._run.card)
        logger.warning("%s, so the model is unscored and its thresholds are untuned", reason)

    def _save_state(self) -> float:
        """Returns the time at which the next save is due."""
        began = time.monotonic()
        self._budget.tick()
        self._folder.save_state(self._run, self.train_step.state())
        return time.monotonic() + SAVE_EVERY_SECONDS * max(1, (time.monotonic() - began) / _QUICK_SAVE_SECONDS)
