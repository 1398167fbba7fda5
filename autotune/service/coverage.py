"""The page that shows what is tuned, by device and model."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from functools import cache, lru_cache

from autotune.backends.backend import backend_of
from autotune.backends.device import Device
from autotune.backends.machine import Machine
from autotune.cache import Contents, ModelKey
from autotune.cache.codecs import unnumbered
from autotune.errors import InputError, counted
from autotune.graph.outline import from_outline
from autotune.ops import Problem, format_shape
from autotune.planning.coverage import (
    PINNED,
    SEARCHED,
    STATES,
    Coverage,
    coverage_of,
    state_of,
    stored_times,
    tally,
    was_busy,
)
from autotune.planning.model import Model
from autotune.planning.planner import decide, stored_plan, usual_fusions
from autotune.planning.stored import stored_machine
from autotune.reports.coverage import HEADINGS, USUAL, in_cell
from autotune.reports.document import Column, Document, Section, Table, times
from autotune.reports.page import as_page
from autotune.selection.lookup import Knowledge
from autotune.service.holdings import Holdings, UnavailableError
from autotune.service.machines import held_devices
from autotune.service.misses import Misses
from autotune.service.queue import Queued

LISTED_MISSES = 50


def _count(heading: str) -> Column:
    return Column(heading, "{:,}".format)


@lru_cache(maxsize=128)
def _model(outline: str) -> Model | None:
    try:
        model = Model(from_outline(unnumbered(outline)), simplified=True)
    except InputError:  # it has an operator of a later version
        return None
    model.has_weights = False
    return model


def _covered(model: Model, machine: Machine, knowledge: Knowledge) -> tuple[Coverage, str, ModelKey | None]:
    """With the state in words, and the plan."""
    for side in ("auto", *list(machine.devices)[1:]):
        if stored_plan(model, machine, side, knowledge):
            coverage = coverage_of(model, planned := decide(model, machine, side, knowledge), knowledge)
            state = "machine was busy" if was_busy(model, planned, knowledge) else _in_a_word(coverage)
            return coverage, state, model.key(machine, side)

    @cache
    def least_tuned(problem: Problem) -> str:
        states = []
        for device in machine.devices.values():
            known = knowledge.pinned(problem, device) or next(knowledge.stored(problem, device), None)
            states.append(state_of(problem, device, knowledge, known.origin if known else "default"))
        return max(states, key=list(STATES).index)

    problems = [layer.problem for layer in model.network(usual_fusions(machine)).layers]
    times = stored_times(problems, [machine.cpu] * len(problems), knowledge, None)
    return tally(model, list(map(least_tuned, problems)), times), "not tuned", None


def _in_a_word(coverage: Coverage) -> str:
    searched, pinned, defaults, stale, others = (coverage[state]["layers"] for state in STATES)
    if stale:
        return "stale"
    if defaults or others:
        return "partly tuned" if searched or pinned else "not searched"
    return "tuned"


def _name(device: Device) -> str:
    return device.name if backend_of(device).is_native else f"{device.backend} on {device.name}"


def _machines(contents: Contents) -> list[tuple[str, Machine]]:
    """Each that anything was tuned on, with a label that tells it from those of the same name."""
    names = Counter(_name(device) for device in held_devices(contents).values())
    found = []
    for key, threads in sorted({key[1:3] for key in contents.jobs}):
        if machine := stored_machine(contents, ModelKey("", key, threads, "auto")):
            labels = [_name(d) + f" ({d.key})" * (names[_name(d)] > 1) for d in machine.devices.values()]
            found.append((" + ".join(labels) + f", {machine.precision}" * (machine.precision != "fp32"), machine))
    return sorted(found, key=lambda pair: pair[0])


def _models_table(contents: Contents) -> Table:
    knowledge, machines, rows = Knowledge(contents, shipped=False), _machines(contents), []
    models = filter(None, map(_model, contents.graphs.rows.values()))
    for model in sorted(models, key=lambda m: (m.graph.name, *m.graph.input_shapes.values())):
        inputs = ", ".join(map(format_shape, model.graph.input_shapes.values()))
        for label, machine in machines:
            coverage, state, key = _covered(model, machine, knowledge)
            layers = sum(row["layers"] for row in coverage.values())
            done = coverage[SEARCHED]["layers"] + coverage[PINNED]["layers"]
            job = contents.jobs.get(key) if key else None
            latency = job.report.get("latency_ms", {}) if job else {}
            share, ms = 100 * done // layers if layers else 100, (latency.get(k) for k in ("untuned", "tuned"))
            rows.append(
                [
                    model.graph.name,
                    inputs,
                    label,
                    machine.cpu.threads,
                    state,
                    share,
                    layers,
                    *(in_cell(coverage, own) for own in USUAL),
                    *ms,
                ]
            )
    columns = [Column("Model"), Column("Inputs"), Column("Device"), _count("Threads"), Column("State")]
    columns += [
        Column("Coverage", "{}%".format, bar=True),
        _count("Layers"),
        *(Column(HEADINGS[state]) for state in USUAL),
    ]
    return Table([*columns, times("Untuned ms"), times("As served ms")], rows)


def _devices_table(contents: Contents, queue: Sequence[Queued]) -> Table:
    problems, missed = Counter(key[0] for key in contents.records.rows), Counter(miss.device for miss in queue)
    planned = [key for key in contents.plans if key.model in contents.graphs]
    rows = [
        [d.name, key, d.summary, len({k.model for k in planned if key in k.machine}), problems[key], missed[key]]
        for key, d in held_devices(contents).items()
    ]
    columns = [Column("Device"), Column("Key"), Column("Details"), *map(_count, ("Models", "Problems", "Misses"))]
    return Table(columns, rows)


def _models_section(contents: Contents) -> Section:
    table = _models_table(contents)
    meaning = (
        "Coverage is the share of layers that are pinned, or whose kernel has won a search, which may have been in "
        "another model's tune. In brackets is the layers' share of the time."
    )
    hint = "No model is tuned yet. Tune one, then: autotune cache push URL"
    paragraph, shown = (meaning, table) if table.rows else (hint, None)
    return Section("By model and device", [paragraph], table=shown, key="models")


def _document(name: str, contents: Contents, models: Section, queue: Sequence[Queued], notice: str) -> Document:
    devices, pairs = _devices_table(contents, queue), models.table.rows if models.table else []
    held = f"{counted(len(contents.records), 'measured problem')} on {counted(len(devices.rows), 'device')}."
    tuned = f"{sum(row[4] == 'tuned' for row in pairs)} of {len(pairs)} pairs of model and device are tuned."
    sections = [models, *[Section("Devices", table=devices, key="devices")] * bool(devices.rows)]
    if queue:
        columns = [_count("Calls"), Column("Problem"), Column("Device"), Column("Cores"), Column("Why")]
        rows = [[m.calls, m.problem, m.name, m.cores, m.reason] for m in queue[:LISTED_MISSES]]
        part = f"The {len(rows)} most frequent of {len(queue):,}. " * (len(queue) > len(rows))
        hint = f"{part}To work them off, run on each device: autotune tune --from-misses URL"
        sections.append(Section("Reported misses", [hint], table=Table(columns, rows), key="misses"))
    subtitle = f"The cache {name}. The routes are described at /docs."
    return Document("Coverage", subtitle, [notice] * bool(notice), [held, *[tuned] * bool(pairs)], sections)


class CoveragePage:
    """Made in a thread, one at a time. The table of models is the slow part, and is kept until the cache changes."""

    def __init__(self, holdings: Holdings, misses: Misses) -> None:
        self._holdings, self._misses, self._making = holdings, misses, asyncio.Lock()
        self._version, self._models = 0, Section("")

    async def html(self) -> str:
        needed = self._holdings.version
        async with self._making:
            version, contents = self._holdings.version, self._holdings.contents.copy()
            if self._version < needed:
                self._version, self._models = version, await asyncio.to_thread(_models_section, contents)
            return await asyncio.to_thread(self._render, contents)

    def _render(self, contents: Contents) -> str:
        try:
            queue, notice = self._misses.waiting(), ""
        except UnavailableError as error:
            queue, notice = [], str(error)
        return as_page(_document(self._holdings.path.name, contents, self._models, queue, notice), command="serve")
