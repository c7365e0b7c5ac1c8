"""Runs `motes train` in several processes with torchrun's variables, each in a folder that stands for its machine.

The processes fork from one that has already imported torch, which spares each of them seconds.
"""

import atexit
import multiprocessing
import os
import signal
import socket
import sys
from pathlib import Path
from typing import NamedTuple

import torch

from motes.cli.app import main
from motes.models.serialization import read_tensors, write_tensors
from motes.training import gradients, trainer
from motes.training import step as step_module

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["motes.cli.app", "motes.workflows.train", "tensorboardX", "torchvision"])


class Member(NamedTuple):
    code: int
    out: str
    err: str
    home: Path

    def last_state(self):
        """Its weights, statistics and optimiser at the end, and under "seen" the sum of each of its batches."""
        return read_tensors(self.home / "last.safetensors")[0]


def train_in(homes, *arguments, mishap=None):
    """`mishap` is a rank, a step, and a signal that it gets there or an error that it raises."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    shared = len(homes), port, ["train", *map(str, arguments)], mishap
    processes = [_FORKS.Process(target=_member, args=(rank, home, *shared)) for rank, home in enumerate(homes)]
    try:
        for process in processes:
            process.start()
        for process in processes:
            process.join(600)
            assert process.exitcode is not None, "a process hangs"
    finally:
        for process in processes:
            process.kill()
    return [
        Member(process.exitcode, (home / "out").read_text(), (home / "err").read_text(), home)
        for process, home in zip(processes, homes, strict=True)
    ]


def _member(rank, home, size, port, arguments, mishap):
    os.chdir(home)
    for number, name in ((1, "out"), (2, "err")):
        os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), number)
    place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": size, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    place["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
    os.environ.update({key: str(value) for key, value in place.items()})
    signal.signal(signal.SIGINT, signal.default_int_handler)
    torch.set_num_threads(1)
    seen, render, step, close = [], gradients.render_by_piece, step_module.TrainStep.step, step_module.TrainStep.close

    def noisy(*inputs):
        """Stands for randomness inside a network."""
        images = render(*inputs)
        seen.append(images.sum().item())
        return images + 0.01 * torch.rand(())

    def unlucky(self, plan, number, progress):
        if mishap and mishap[:2] == (rank, number):
            if isinstance(mishap[2], Exception):
                raise mishap[2]
            signal.raise_signal(mishap[2])
        return step(self, plan, number, progress)

    def recording(self):
        write_tensors(Path("last.safetensors"), self.state() | {"seen": torch.tensor(seen)}, {})
        close(self)

    gradients.render_by_piece, step_module.TrainStep.step, step_module.TrainStep.close = noisy, unlucky, recording
    trainer.SAVE_EVERY_SECONDS = 0 if mishap else trainer.SAVE_EVERY_SECONDS
    try:
        main(arguments)
    finally:
        atexit._run_exitfuncs()
