"""What is explained: a model on a machine, with the plans that `load` would serve for each placement."""

import shlex
from dataclasses import astuple
from pathlib import Path

from autotune.backends.machine import Machine, attached_devices
from autotune.cache import Contents, Job
from autotune.errors import InputError
from autotune.memo import cached_property
from autotune.models.torch_model import TorchModel
from autotune.paths import built_path
from autotune.planning.inherited import with_inherited
from autotune.planning.model import Model
from autotune.planning.plan import Planned
from autotune.remote.address import is_remote
from autotune.remote.board import Board, check_runs_on, reach_machine
from autotune.runtime.load import holds_model
from autotune.runtime.run_options import RunOptions
from autotune.runtime.sources import Sources
from autotune.selection.lookup import Knowledge
from autotune.selection.plan_keys import machine_for


class ReadOnlySources(Sources):
    """What has to be compiled goes to the user's folder, so that not even an overlay changes."""

    @property
    def built(self) -> Path:
        return built_path()

    @property
    def code_files(self) -> tuple[Path, ...]:
        return (*filter(None, [self.overlay]), *super().code_files)


def one_size(request: RunOptions) -> Model:
    first, *others = request.models()
    if others:
        raise InputError("one size is explained at a time; give a single --input-shape for each input")
    return first


class Subject:
    def __init__(self, request: RunOptions) -> None:
        self.request, self.sources = request, ReadOnlySources(*astuple(request.sources))
        self.model = one_size(request)
        self.knowledge = Knowledge(contents := with_inherited(self.sources.read(), self.model), request.shipped)
        self.device = _tuned_device(self.model, contents) if request.device == "auto" else request.device
        if is_remote(self.device):
            machine = reach_machine(self.device, request.threads, request.placement)
            check_runs_on(self.model, machine)
        else:
            machine = machine_for(self.device, request.threads, request.placement, contents, self.sources.brings_code)
        self.machine: Machine = machine.in_precision(request.precision)

    @property
    def is_remote(self) -> bool:
        return isinstance(self.machine, Board)

    @property
    def notices(self) -> list[str]:
        """What any report must say first."""
        notices = [f"{self.served.caution}."] if self.served.caution else []
        if not (device := self.machine.beside) or not device.caution:
            return notices
        return [
            *notices,
            f"{device.caution}. This CPU implementation shares the cores with the CPU backend, so its times say "
            "nothing about a GPU's.",
        ]

    def planned(self, side: str, model: Model | None = None) -> Planned:
        return self.request.planned(model or self.model, self.machine, side, self.knowledge)

    @cached_property
    def served(self) -> Planned:
        return self.planned(self.request.placement)

    @cached_property
    def job(self) -> Job | None:
        """The tune of this very placement, else the latest of this model on this CPU. One in narrow numbers counts
        only if its plan is the one that runs."""
        contents, own = self.knowledge.contents, self.model.key(self.machine, self.request.placement)
        served = self.served.machine.precision
        jobs = {
            key: contents.jobs[key]
            for key in contents.jobs
            if (key.model, key.threads) == (own.model, own.threads)
            and key.machine.startswith(self.machine.cpu.key)
            and key.precision == served
            and (key not in contents.plans or self.model.has_weights_of(contents.plans[key]))
        }
        return jobs.get(own) or max(jobs.values(), key=lambda job: job.date, default=None)

    def tune_command(self, *more: str) -> str:
        request, model = self.request, self.request.model
        is_named = isinstance(model, str | Path | TorchModel) and not holds_model(model)
        words = ["autotune", "tune", "--model", str(model) if is_named else "MODEL"]
        for name, shape in (request.input_shapes or {}).items():
            text = shape if isinstance(shape, str) else "x".join(map(str, shape))
            words += ["--input-shape", f"{name}={text}" if name else text]
        given = {
            "--weights": isinstance(model, TorchModel) and model.weights,
            "--outputs": ",".join(request.outputs),
            "--device": self.device != "auto" and self.device,
            "--precision": request.precision != "fp32" and request.precision,
            "--threads": request.threads,
            "--cache": self.sources.cache if holds_model(model) else request.cache,
            "--overlay": request.overlay or (self.sources.brings_code and "local.atc"),
        }
        words += [str(word) for option, value in given.items() if value for word in (option, value)]
        return shlex.join([*words, *more])


def _tuned_device(model: Model, contents: Contents) -> str:
    """The attached device that the model was tuned on, GPU or not; with none, `auto`."""
    tuned = {part for key in contents.plans if key.model == model.digest for part in key.machine.split("+")}
    return next(iter(attached_devices(tuned)), "auto").removesuffix(":0")
