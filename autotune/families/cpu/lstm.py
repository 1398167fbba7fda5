"""The sequential part of an LSTM, one thread for each direction of each sequence."""

from autotune.backends.device import CpuDevice
from autotune.families.call import Call
from autotune.families.common import costs
from autotune.families.common.recurrent import describe_lstm, lstm_facts
from autotune.families.constraints import ceil_div
from autotune.families.family import Family
from autotune.families.launch import Launch
from autotune.families.space import Columns, Facts
from autotune.ops import Array, Problem


class Lstm(Family[CpuDevice]):
    operators = ("lstm_steps",)

    def facts(self, problem: Problem) -> Facts:
        return lstm_facts(problem)

    def estimate(self, problem: Problem, device: CpuDevice, c: Columns) -> Array:
        tiles = ceil_div(problem["hidden"], c["nv"] * c["lanes"]) * problem.result[0]
        jobs = ceil_div(lstm_facts(problem)["sequences"], c["threads"] * c["grain"])
        return costs.on_threads(c, jobs * tiles * problem["hidden"] * 4 * c["nv"] * costs.away_from(c["nv"], 2, 0.02))

    def describe(self, call: Call, device: CpuDevice) -> Launch:
        width = call.config["nv"] * call.config["lanes"]
        describe_lstm(call, width)
        return call.on_threads(scratch=3 * ceil_div(call.problem["hidden"], width) * width)
