"""`--quantize`, `--io` and `--feed`, checked against each other and applied to a model."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from graven.errors import OptionError
from graven.options import Options, choice
from graven.quantizing.feeds import named_feeds, parse_feeds
from graven.quantizing.samples import SampleSource, open_samples
from graven_graph import Model
from graven_graph.quantizer import (
    BudgetExcess,
    Feed,
    Recipe,
    Samples,
    Scheme,
    quantize,
    with_feeds,
    with_integer_inputs,
    with_integer_outputs,
)

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Quantizing:
    scheme: Scheme | None = None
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
        for other in ("weights", "compute"):
            if scheme and other in options:
                raise OptionError(
                    f"--quantize makes layers integer and --{other} is for float ones; give one of them"
                )
        if "calibrate" in options and not scheme:
            raise OptionError("--calibrate needs --quantize")
        if "reset_every" in options and "calibrate" not in options:
            raise OptionError("--reset-every needs --calibrate")
        return cls(
            scheme=scheme,
            samples=options.get("calibrate"),
            reset_every=sequence_length(options.get("reset_every")),
            keep_float=options.get("keep_float", ()),
            integer_ends=choice("io", options.get("io", "model"), ("model", "integer")) == "integer",
            feeds=parse_feeds(options.get("feed", ())),
        )

    @property
    def changes_model(self) -> bool:
        return bool(self.scheme or self.integer_ends or self.feeds)

    def feeds_of(self, model: Model) -> dict[str, Feed]:
        return named_feeds(self.feeds, [port.name for port in model.outline.inputs])

    def fed(self, model: Model) -> Model:
        return with_feeds(model, self.feeds_of(model)) if self.feeds else model

    def open_samples(self, fed: Model) -> AbstractContextManager[Samples]:
        assert self.samples is not None
        return open_samples(self.samples, fed, self.reset_every)

    def applied(self, model: Model, excess: BudgetExcess | None) -> Model:
        model = self.fed(model)
        if self.scheme:
            _log.info("quantising")
            with self.open_samples(model) as samples:
                return quantize(
                    model, samples, Recipe(self.scheme, self.integer_ends, self.keep_float, excess)
                )
        if not self.integer_ends:
            return model
        model = with_integer_outputs(with_integer_inputs(model))
        if not any(port.quantization for port in (*model.outline.inputs, *model.outline.outputs)):
            raise OptionError(
                "--io integer finds no quantised input or output; a float model needs --quantize"
            )
        return model


def sequence_length(given: int | str | None) -> int | None:
    if given is None:
        return None
    if not str(given).strip().isdecimal() or int(given) < 1:
        raise OptionError(f"--reset-every takes a number of samples, at least 1, not {given!r}")
    return int(given)
