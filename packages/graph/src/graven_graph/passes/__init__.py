"""Passes: each takes a graph and returns one that computes the same, to rounding."""

from graven_graph.passes.banded_matrices import multiply_by_bands
from graven_graph.passes.compute_type import compute_in
from graven_graph.passes.constant_channels import fold_constant_channels
from graven_graph.passes.datatypes import Datatypes, is_quantized
from graven_graph.passes.dead_channels import prune_dead_channels
from graven_graph.passes.dead_positions import skip_dead_positions
from graven_graph.passes.in_place import update_states_in_place
from graven_graph.passes.layouts import choose_layouts
from graven_graph.passes.narrow_sums import narrow_sums
from graven_graph.passes.padding import absorb_padding
from graven_graph.passes.recurrences import decode_weights_once
from graven_graph.passes.requantizations import fuse_requantizations
from graven_graph.passes.rewriting import Pass, Rule, graph_pass
from graven_graph.passes.rings import keep_states_in_rings
from graven_graph.passes.scales import fold_channel_scales
from graven_graph.passes.sequences import turn_sequences
from graven_graph.passes.sharing import share_equal_values
from graven_graph.passes.spectra import fuse_spectra
from graven_graph.passes.splices import splice_padded_signals
from graven_graph.passes.split_products import split_wide_products
from graven_graph.passes.stepwise import run_step_by_step
from graven_graph.passes.tables import tabulate_functions
from graven_graph.passes.tying import tie_weights
from graven_graph.passes.weight_encoding import INTEGER_WEIGHT_TYPES
from graven_graph.passes.weight_type import store_weights_in

PIPELINE: tuple[Pass, ...] = (
    update_states_in_place,
    keep_states_in_rings,
    multiply_by_bands,
    choose_layouts,
    fuse_spectra,
    turn_sequences,
    share_equal_values,
    tabulate_functions,
    absorb_padding,
    fold_constant_channels,
    fold_channel_scales,
    prune_dead_channels,
    fuse_requantizations,
    narrow_sums,
    skip_dead_positions,
    splice_padded_signals,
)

BY_VALUE: tuple[Pass, ...] = (multiply_by_bands, fold_constant_channels, prune_dead_channels, narrow_sums)
"""The passes that exploit the numbers among the weights, and that updatable code must do without."""

__all__ = [
    "BY_VALUE",
    "INTEGER_WEIGHT_TYPES",
    "PIPELINE",
    "Datatypes",
    "Pass",
    "Rule",
    "absorb_padding",
    "choose_layouts",
    "compute_in",
    "decode_weights_once",
    "fold_channel_scales",
    "fold_constant_channels",
    "fuse_requantizations",
    "fuse_spectra",
    "graph_pass",
    "is_quantized",
    "keep_states_in_rings",
    "multiply_by_bands",
    "narrow_sums",
    "prune_dead_channels",
    "run_step_by_step",
    "share_equal_values",
    "skip_dead_positions",
    "splice_padded_signals",
    "split_wide_products",
    "store_weights_in",
    "tabulate_functions",
    "tie_weights",
    "turn_sequences",
    "update_states_in_place",
]
