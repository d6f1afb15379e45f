"""Runs peers in processes of their own, so that they prepare side by side and a crash costs one case."""

import copy
import multiprocessing
import time
from multiprocessing.connection import Connection
from typing import Any

import torch

import peers
from cases import Case
from models import MODELS
from timing import Timer

Results = dict[str, dict[str, Any]]


def serve(names: list[str], case: Case, connection: Connection) -> None:
    """Prepares, tells which peers failed, waits for its turn, and tells the others' times."""
    torch.set_num_threads(2)
    torch.backends.cudnn.benchmark = True
    peers.allow_tf32(True)
    timers: dict[str, Timer] = {}
    failures: Results = {}
    with torch.no_grad(), torch.cuda.stream(torch.cuda.Stream()):
        net = MODELS[case.model].for_peers(MODELS[case.model].seeded()).cuda()
        inputs = {name: tensor.cuda() for name, tensor in case.inputs().items()}
        for name in names:
            try:
                timers[name] = peers.PEERS[name](copy.deepcopy(net), inputs, case.precision)
            except Exception as error:
                failures[name] = {"failure": f"{type(error).__name__}: {error}"[:500]}
        connection.send(failures)
        warmup_s, duration_s = connection.recv()
        connection.send({name: {"us": timer(warmup_s, duration_s)} for name, timer in timers.items()})
        connection.poll(None)  # Ending a process disturbs the GPU, so that waits until all are timed.


class PeerProcess:
    def __init__(self, names: list[str], case: Case) -> None:
        self.names, self.case = names, case
        self.results: Results = {}
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(names, case, theirs))
        self.process.start()
        theirs.close()

    def wait(self, deadline: float) -> None:
        """Takes the process's next answer, or gives it up at this `time.monotonic()`."""
        try:
            if self.connection.poll(max(deadline - time.monotonic(), 0)):
                self.results |= self.connection.recv()
                return
            failure = "it ran out of time"
        except (EOFError, ConnectionError):
            failure = "its process died"
        self.results = {name: {"failure": failure} for name in self.names} | self.results
        self.stop()

    def time(self, warmup_s: float, duration_s: float) -> Results:
        if self.process.is_alive():
            self.connection.send((warmup_s, duration_s))
        self.wait(time.monotonic() + len(self.names) * (warmup_s + duration_s) + 60)
        return self.results

    def stop(self) -> None:
        self.process.kill()
        self.process.join()


def start_peers(names: list[str], cases: list[Case]) -> list[PeerProcess]:
    groups = [[name for name in names if name in peers.PYTORCH_PEERS]]
    groups += [[name] for name in names if name not in peers.PYTORCH_PEERS]
    return [PeerProcess(group, case) for case in cases for group in groups if group]
