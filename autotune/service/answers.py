"""`/v1/choose`: what a picker would answer, for any device of the cache. It plans, and never compiles."""

import hashlib
import time
from typing import Any, NamedTuple

from cachetools import LRUCache
from pydantic_core import to_json

from autotune.backends.machine import Machine
from autotune.errors import InputError
from autotune.ops import Problem, make_problem
from autotune.runtime.picker import best_known, tuned_form
from autotune.selection.lookup import bare_text
from autotune.service import limits, machines
from autotune.service.holdings import Holdings
from autotune.service.messages import Query

REMEMBERED = 16384
REMEMBERED_MACHINES = 256
REVISING_SHARE, REVISING_BURST = 0.05, 0.5
"""Any upload may give a borrowed answer a nearer neighbour, and finding one takes milliseconds in a large cache. So
answers whose own problem has not changed are revised in at most this share of the time, and this many seconds at once.
"""


class _Answer(NamedTuple):
    body: bytes
    subject: str
    version: int


def checked_problem(op: str, shape: Any, attributes: dict[str, Any]) -> Problem:
    for name in attributes.keys() & {"op", "shape"}:
        raise InputError(f"{name} is not an attribute; give it as a field of the query")
    problem = make_problem(op, " ".join(shape.split()) if isinstance(shape, str) else shape, **attributes)
    if len(problem.text) > limits.PROBLEM_CHARACTERS:
        raise InputError(f"the problem's text is past the limit of {limits.PROBLEM_CHARACTERS} characters; shorten it")
    if problem.op in ("batch_norm", "shuffle") and problem.shapes[0][1] > limits.CHANNELS:
        raise InputError(f"{op} is past the server's limit of {limits.CHANNELS:,} channels; use a picker of your own")
    return problem


class Answers:
    def __init__(self, holdings: Holdings) -> None:
        self._holdings = holdings
        self._answers: LRUCache[bytes, _Answer] = LRUCache(REMEMBERED)
        self._machines: dict[tuple[Any, ...], tuple[Machine, str]] = {}
        self._machines_version = 0
        self._revising_paid_at = 0.0

    def answer(self, body: bytes) -> bytes:
        """For a `Query` as JSON, a `Choice` as JSON."""
        key, holdings = hashlib.blake2b(body, digest_size=16).digest(), self._holdings
        answer = self._answers.get(key)
        if not answer or holdings.changed_at(answer.subject) > answer.version:
            answer = self._work_out(body)
        elif answer.version != holdings.version:
            now = time.monotonic()
            if (debt := max(self._revising_paid_at - now, 0)) < REVISING_BURST / REVISING_SHARE:
                answer = self._work_out(body)
                self._revising_paid_at = now + debt + (time.monotonic() - now) / REVISING_SHARE
        self._answers[key] = answer
        return answer.body

    def machine(self, name: str | None, threads: int | None = None, side: str = "auto") -> tuple[Machine, str]:
        if self._machines_version != self._holdings.version or len(self._machines) > REMEMBERED_MACHINES:
            self._machines, self._machines_version = {}, self._holdings.version
        key = ("auto" if name is None else name.strip(), threads, side)
        if key not in self._machines:
            self._machines[key] = machines.find(self._holdings, *key)
        return self._machines[key]

    def _work_out(self, body: bytes) -> _Answer:
        query = Query.model_validate_json(body)
        problem = checked_problem(query.op, query.shape, {**query.attributes, **(query.model_extra or {})})
        machine, side = self.machine(query.device, query.threads, query.placement)
        machine, knowledge = machine.unchecked_in(query.precision), self._holdings.knowledge
        tuned_as, known = tuned_form(problem), best_known(problem, machine, knowledge, query.resident, side)
        pick, device = known.pick, machine.devices[known.pick.backend]
        choice = {
            "backend": pick.backend,
            "family": pick.family.name,
            "config": pick.family.shown(pick.config),
            "time_ms": known.time_ms,
            "origin": known.origin,
            "expected_loss": knowledge.expected_loss(tuned_as, device, known.origin),
            "pinned": known.pinned,
            "device": device.key,
            "problem": tuned_as.text,
        }
        return _Answer(to_json(choice), bare_text(tuned_as.text), self._holdings.version)
