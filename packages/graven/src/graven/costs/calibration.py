"""What quantising cost, in words, as both the terminal and the report give it."""

from __future__ import annotations

from collections import defaultdict

from graven_graph import Calibration, LayerPrecision, OutputError

LAYER_HEADINGS = ("weight bits", "input bits", "signal to noise")


def decibels(snr_db: float | None) -> str:
    return "" if snr_db is None else f"{snr_db:.0f} dB"


def layer_figures(layer: LayerPrecision) -> list[str]:
    """Under `LAYER_HEADINGS`."""
    return [str(layer.weight_bits or ""), str(layer.input_bits or "float"), decibels(layer.snr_db)]


def summary(calibration: Calibration) -> list[str]:
    learnt = calibration.samples - calibration.set_aside
    lines = [f"Quantised to {calibration.scheme} on {learnt:,} samples. Feed it values of the same scale:"]
    lines += [f"  {each.name} lay from {each.low:.4g} to {each.high:.4g}" for each in calibration.inputs]
    lines.append(f"Against the float model, on {calibration.set_aside:,} samples that were set aside:")
    return lines + [f"  {each.name}: {error_in_words(each)}" for each in calibration.outputs]


def error_in_words(output: OutputError) -> str:
    parts = [] if output.largest_error else ["no error"]
    if output.snr_db is not None:
        parts = [f"signal to noise {decibels(output.snr_db)}", f"largest error {output.largest_error:.3g}"]
    if output.top1_agreement is not None and output.largest_error:
        parts.append(f"the same top class on {output.top1_agreement:.1%}")
    if output.before_selection:
        parts.insert(0, "before its rows are selected")
    return ", ".join(parts)


def exceptions(calibration: Calibration) -> dict[str, list[str]]:
    """The layers that have more bits than were asked for, under a heading for each reason."""
    layers = defaultdict(list)
    for layer in calibration.layers:
        if layer.reason:
            outcome = "Stays float" if layer.input_bits is None else f"Takes {layer.input_bits} bits"
            if layer.input_bits is None and layer.weight_bits:
                outcome = f"Has weights of {layer.weight_bits} bits"
            layers[f"{outcome}, because {layer.reason}"].append(layer.name)
    return layers
