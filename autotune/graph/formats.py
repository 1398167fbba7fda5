"""The number format of each product, as the alternative at a site of its own. Tensors and views stay as they are."""

from collections.abc import Mapping
from dataclasses import replace

from autotune.graph.layers import Network
from autotune.graph.sites import FORMAT, Site
from autotune.ops.formats import FORMATS, has_formats, in_format


def format_sites(network: Network) -> dict[int, str]:
    """By the layer's index, in a network that is all in fp32."""
    pairs = enumerate(zip(network.layers, network.kernel_sites, strict=True))
    return {at: f"{FORMAT}.{site.partition('.')[2]}" for at, (layer, site) in pairs if has_formats(layer.problem)}


def with_formats(network: Network, decided: Mapping[str, str]) -> Network:
    """`decided` has a format for some of its sites. One that this version lacks leaves the layer in fp32."""
    layers, chosen = list(network.layers), dict(network.fusions)
    for index, site in format_sites(network).items():
        if (name := decided.get(site)) in FORMATS:
            layers[index] = replace(layers[index], problem=in_format(layers[index].problem, name))
            chosen[Site(site, ("fp32", *FORMATS))] = name
    return replace(network, layers=tuple(layers), fusions=chosen)
