"""`--quantize`, `--calibrate`, `--io` and `--feed`, checked against each other and applied to a model."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from graven.errors import InputError, OptionError
from graven.options import Options, choice
from graven.quantizing.feeds import named_feeds, parse_feeds
from graven.quantizing.samples import SampleSource, open_samples
from graven_graph import IndexOutOfRangeError, Model
from graven_graph.passes import Datatypes
from graven_graph.quantizer import (
    BudgetExcess,
    Feed,
    Recipe,
    Samples,
    Scheme,
    calibrate_weights,
    quantize,
    with_feeds,
    with_integer_inputs,
    with_integer_outputs,
)

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Quantizing:
    scheme: Scheme | None = None
    weights: Datatypes | None = None
    """`--weights`, if samples guide their rounding."""
    samples: SampleSource | None = None
    reset_every: int | None = None
    keep_float: Sequence[str] = ()
    integer_ends: bool = False
    feeds: Mapping[str, Feed] = field(default_factory=dict)

    @classmethod
    def parse(cls, options: Options) -> Quantizing:
        scheme = choice("quantize", options["quantize"], tuple(Scheme)) if "quantize" in options else None
        if scheme and "calibrate" not in options:
            raise OptionError("--quantize needs samples of the model's inputs; add --calibrate SAMPLES.npy")
        if scheme is Scheme.AUTO and options.get("updatable"):
            raise OptionError(
                "--quantize auto chooses each layer's widths by its numbers, which --updatable rules out; "
                "choose w8a8, w4a8 or w8a16"
            )
        for other in ("weights", "compute"):
            if scheme and other in options:
                raise OptionError(
                    f"--quantize makes layers integer and --{other} is for float ones; give one of them"
                )
        weights = None
        if "calibrate" in options and not scheme:
            if "weights" not in options:
                raise OptionError("--calibrate needs --quantize or --weights")
            if "compute" in options:
                raise OptionError("--calibrate fits the weights to float32 arithmetic; leave out --compute")
            weights = Datatypes(weights=options["weights"], keep_float=options.get("keep_float", ()))
        if "reset_every" in options and "calibrate" not in options:
            raise OptionError("--reset-every needs --calibrate")
        return cls(
            scheme=scheme,
            weights=weights,
            samples=options.get("calibrate"),
            reset_every=sequence_length(options.get("reset_every")),
            keep_float=options.get("keep_float", ()),
            integer_ends=choice("io", options.get("io", "model"), ("model", "integer")) == "integer",
            feeds=parse_feeds(options.get("feed", ())),
        )

    @property
    def changes_model(self) -> bool:
        return self.changes_layers or self.integer_ends or bool(self.feeds)

    @property
    def changes_layers(self) -> bool:
        return self.samples is not None

    def feeds_of(self, model: Model) -> dict[str, Feed]:
        return named_feeds(self.feeds, [port.name for port in model.outline.inputs])

    def fed(self, model: Model) -> Model:
        return with_feeds(model, self.feeds_of(model)) if self.feeds else model

    def open_samples(self, fed: Model) -> AbstractContextManager[Samples]:
        assert self.samples is not None
        return open_samples(self.samples, fed, self.reset_every)

    def applied(self, model: Model, excess: BudgetExcess | None) -> Model:
        model = self.fed(model)
        if self.changes_layers:
            model = self._calibrated(model, excess)
        if self.scheme or not self.integer_ends:
            return model
        model = with_integer_outputs(with_integer_inputs(model))
        if not any(port.quantization for port in (*model.outline.inputs, *model.outline.outputs)):
            raise OptionError(
                "--io integer finds no quantised input or output; a float model needs --quantize"
            )
        return model

    def _calibrated(self, model: Model, excess: BudgetExcess | None) -> Model:
        _log.info("quantising" if self.scheme else "fitting the weights")
        with self.open_samples(model) as samples:
            try:
                if self.weights:
                    return calibrate_weights(model, samples, self.weights)
                assert self.scheme
                recipe = Recipe(self.scheme, self.integer_ends, self.keep_float, excess)
                return quantize(model, samples, recipe)
            except IndexOutOfRangeError as error:
                advice = "; if its state is full, give --reset-every" if model.graph.states else ""
                raise InputError(f"--calibrate: the model fails on a sample, as {error}{advice}") from None


def sequence_length(given: int | str | None) -> int | None:
    if given is None:
        return None
    if not str(given).strip().isdecimal() or int(given) < 1:
        raise OptionError(f"--reset-every takes a number of samples, at least 1, not {given!r}")
    return int(given)
