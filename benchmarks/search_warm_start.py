"""Each GPU's convolution space, searched cold and with the results of the other two."""

import numpy as np
from search_data import CONVOLUTIONS, parser, read_spaces
from tabulate import tabulate

from autotune.tuning.candidates import Candidates
from autotune.tuning.replay import RecordedSpace, replay


def searched(space: RecordedSpace, seed: int) -> RecordedSpace:
    """The part of `space` that a search of 50 trials has seen."""
    configs, costs = zip(*replay(space, trials=50, seed=seed).trials, strict=True)
    return RecordedSpace(space.name, Candidates.from_configs(configs), np.array(costs))


def main() -> None:
    options = parser(__doc__, seeds=30).parse_args()
    spaces = read_spaces(options.folder, CONVOLUTIONS)
    rows = []
    for space in spaces:
        others = [other for other in spaces if other is not space]
        shares = [
            [
                replay(space, trials=10, seed=seed).share,
                replay(space, trials=30, seed=seed).share,
                replay(space, trials=10, seed=seed, warm_start=others).share,
                replay(space, trials=10, seed=seed, warm_start=[searched(other, seed) for other in others]).share,
            ]
            for seed in options.seeds
        ]
        rows.append([space.name, *np.mean(shares, axis=0)])
    rows.append(["mean", *np.mean([row[1:] for row in rows], axis=0)])
    headers = ["Space", "Cold, 10", "Cold, 30", "Warm from all results, 10", "Warm from 50 trials each, 10"]
    print(tabulate(rows, headers, "github", ".2f"))


if __name__ == "__main__":
    main()
