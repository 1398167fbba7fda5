"""The share of the optimum that each strategy has found after 30 and 100 trials, from a cold start."""

from collections import defaultdict
from pathlib import Path

import numpy as np
from search_data import SIX, held_out, parser, read_spaces
from tabulate import tabulate

from autotune.tuning.candidates import Candidates
from autotune.tuning.replay import RecordedSpace, replay
from autotune.tuning.study import SAMPLERS

TRIALS = 100


def shares(space: RecordedSpace, costs: list[float]) -> np.ndarray:
    """The share after each trial. A strategy that stopped early keeps what it had."""
    return space.optimum / np.minimum.accumulate(costs + [np.inf] * (TRIALS - len(costs)))


def renamed(space: RecordedSpace) -> RecordedSpace:
    """The same space, with names that tell the model nothing."""
    names = tuple(f"p{j}" for j in range(len(space.candidates.names)))
    return RecordedSpace(space.name, Candidates(names, space.candidates.values, space.candidates.codes), space.costs)


def measure(
    spaces: list[RecordedSpace], seeds: range, samplers: list[str], kernel_tuner: bool
) -> dict[str, np.ndarray]:
    """For each strategy, shares as spaces × seeds × trials."""
    curves = defaultdict(list)
    for space in spaces:
        runs = {
            sampler: [[cost for _, cost in replay(space, trials=TRIALS, seed=s, sampler=sampler).trials] for s in seeds]
            for sampler in samplers
        }
        if kernel_tuner:
            from search_kernel_tuner import run_strategies

            runs |= {f"Kernel Tuner: {name}": costs for name, costs in run_strategies(space, seeds, TRIALS).items()}
        for strategy, histories in runs.items():
            curves[strategy].append([shares(space, costs) for costs in histories])
    return {strategy: np.array(values) for strategy, values in curves.items()}


def report(spaces: list[RecordedSpace], curves: dict[str, np.ndarray]) -> None:
    rows = []
    for strategy, values in curves.items():
        by_seed = values.mean(axis=0)
        errors = by_seed.std(axis=0) / len(by_seed) ** 0.5
        rows.append([strategy, *(f"{by_seed[:, n - 1].mean():.3f} ± {errors[n - 1]:.3f}" for n in (30, TRIALS))])
    print(tabulate(rows, ["Strategy", "30 trials", "100 trials"], "github"), end="\n\n")
    rows = [
        [space.name, len(space.candidates), *curves["model"][k].mean(axis=0)[[29, -1]]]
        for k, space in enumerate(spaces)
    ]
    print(tabulate(rows, ["Space", "Points", "model, 30", "model, 100"], "github", ".2f"), end="\n\n", flush=True)


def plot(panels: dict[str, dict[str, np.ndarray]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 4.8), layout="constrained")
    for axes, (title, curves) in zip(figure.subplots(1, len(panels), sharey=True), panels.items(), strict=True):
        for strategy, values in curves.items():
            style = {"color": "black", "linewidth": 2.5} if strategy == "model" else {"linewidth": 1.3}
            dashes = "-" if strategy in SAMPLERS else "--"
            axes.plot(range(1, TRIALS + 1), values.mean(axis=(0, 1)), dashes, label=strategy, **style)
        axes.set(title=title, xlabel="Trials", xlim=(0, TRIALS), ylim=(0.4, 1.01))
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel("Share of the optimum")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=100)


def main() -> None:
    arguments = parser(__doc__, seeds=20)
    arguments.add_argument("--plot", type=Path, help="where to write the curves")
    arguments.add_argument("--no-kernel-tuner", action="store_true", help="leave out the slow baselines")
    arguments.add_argument("--model-only", action="store_true", help="leave out all baselines")
    arguments.add_argument("--rename", action="store_true", help="hide the parameters' names")
    options = arguments.parse_args()
    samplers = ["model"] if options.model_only else list(SAMPLERS)
    kernel_tuner = not (options.no_kernel_tuner or options.model_only)
    groups = {"Six GPU spaces": read_spaces(options.folder, SIX), "Held-out CLBlast spaces": held_out(options.folder)}
    panels = {}
    for title, spaces in groups.items():
        print(f"{title}: {len(spaces)} spaces, {len(options.seeds)} seeds, mean ± standard error\n", flush=True)
        panels[title] = measure(
            list(map(renamed, spaces)) if options.rename else spaces, options.seeds, samplers, kernel_tuner
        )
        report(spaces, panels[title])
    if options.plot:
        plot(panels, options.plot)


if __name__ == "__main__":
    main()
