"""The graph of a network, its rewrites, and its lowering to layers that read and write views."""

from autotune.graph.graph import Graph, Node

__all__ = ["Graph", "Node"]
