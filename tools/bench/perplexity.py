"""What `--weights int4` costs a language model: distilgpt2's perplexity on the start of our licence."""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from safetensors.numpy import load_file

import graven
from testkit.onnx.models import model_of, save

REPOSITORY = "distilbert/distilgpt2"
LICENSE = Path(__file__).parents[2] / "LICENSE"
TOKENS, SAMPLES = 500, 8
MOST_RATIO = 2
VARIANTS = ("float32", "int4", "calibrated")


def download(name: str) -> str:
    # The tests import the benchmarks, and do without this package.
    from huggingface_hub import hf_hub_download

    return hf_hub_download(REPOSITORY, name)


def tokens_of(text: str, rows: int) -> np.ndarray:
    from tokenizers import Tokenizer

    ids = Tokenizer.from_file(download("tokenizer.json")).compile().encode(text).ids
    return np.array(ids[: rows * TOKENS], np.int64).reshape(rows, TOKENS)


def model_path(folder: Path) -> Path:
    """GPT-2 for a fixed number of tokens, written from the published weights."""
    config = json.loads(Path(download("config.json")).read_text())
    width, heads = config["n_embd"], config["n_head"]
    stored = load_file(download("model.safetensors"))
    weights = {name.removeprefix("transformer.").replace(".", "_"): each for name, each in stored.items()}

    def norm(x: str, name: str) -> str:
        epsilon = config["layer_norm_epsilon"]
        return f"{name} = LayerNormalization<epsilon={epsilon:f}>({x}, {name}_weight, {name}_bias)"

    def dense(x: str, name: str) -> str:
        return f"[{name}] {name} = Gemm({x}, {name}_weight, {name}_bias)"

    nodes = ["[embedding] words = Gather(wte_weight, tokens)", "x0 = Add(words, positions)"]
    for layer in range(config["n_layer"]):
        h = f"h_{layer}"
        nodes += [
            norm(f"x{layer}", f"{h}_ln_1"),
            dense(f"{h}_ln_1", f"{h}_attn_c_attn"),
            f"{h}_parts = Reshape({h}_attn_c_attn, by_head)",
            f"{h}_turned = Transpose<perm=[1, 0, 2]>({h}_parts)",
            f"{h}_q, {h}_k, {h}_v = Split<num_outputs=3>({h}_turned)",
            f"{h}_keys = Transpose<perm=[0, 2, 1]>({h}_k)",
            f"{h}_dots = MatMul({h}_q, {h}_keys)",
            f"{h}_scaled = Mul({h}_dots, scale)",
            f"{h}_masked = Add({h}_scaled, mask)",
            f"{h}_shares = Softmax({h}_masked)",
            f"{h}_mixed = MatMul({h}_shares, {h}_v)",
            f"{h}_back = Transpose<perm=[1, 0, 2]>({h}_mixed)",
            f"{h}_joined = Reshape({h}_back, by_token)",
            dense(f"{h}_joined", f"{h}_attn_c_proj"),
            f"{h}_middle = Add(x{layer}, {h}_attn_c_proj)",
            norm(f"{h}_middle", f"{h}_ln_2"),
            dense(f"{h}_ln_2", f"{h}_mlp_c_fc"),
            f'{h}_active = Gelu<approximate="tanh">({h}_mlp_c_fc)',
            dense(f"{h}_active", f"{h}_mlp_c_proj"),
            f"x{layer + 1} = Add({h}_middle, {h}_mlp_c_proj)",
        ]
    nodes += [norm(f"x{config['n_layer']}", "ln_f"), "[head] logits = Gemm<transB=1>(ln_f, wte_weight)"]
    text = " ".join(nodes)
    constants = {name: each for name, each in weights.items() if name in text} | {
        "positions": weights["wpe_weight"][:TOKENS],
        "by_head": np.array([TOKENS, 3 * heads, -1]),
        "by_token": np.array([TOKENS, width]),
        "scale": np.array((width // heads) ** -0.5, np.float32),
        "mask": np.triu(np.full((TOKENS, TOKENS), -1e9, np.float32), 1),
    }
    return save(model_of(text, {"tokens": np.zeros(TOKENS, np.int64)}, "logits", 20, **constants), folder)


def perplexity(logits: np.ndarray, tokens: np.ndarray) -> float:
    shifted = logits[:-1] - logits[:-1].max(1, keepdims=True)
    surprises = np.log(np.exp(shifted).sum(1)) - shifted[np.arange(len(shifted)), tokens[1:]]
    return float(np.exp(surprises.mean()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=VARIANTS, default=VARIANTS)
    chosen = parser.parse_args().only
    (tokens,) = tokens_of(LICENSE.read_text(), 1)
    samples = tokens_of(" ".join(" ".join(topics.values()).split()), SAMPLES)
    options = {
        "float32": {},
        "int4": {"weights": "int4"},
        "calibrated": {"weights": "int4", "calibrate": samples},
    }
    print("| Weights | Parameter bytes | Perplexity | Time to compile | Time to run |\n|---|--:|--:|--:|--:|")
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        path = model_path(Path(folder))
        for name in chosen:
            start = time.process_time()
            artifact = graven.compile(path, "native", **options[name])
            compiling, model = time.process_time() - start, artifact.load()
            start = time.process_time()
            logits = model(tokens)
            running, found[name] = time.process_time() - start, perplexity(logits, tokens)
            figures = f"{artifact.manifest['parameter_bytes']:,} | {found[name]:.2f}"
            print(f"| {name} | {figures} | {compiling:.0f} s | {running:.1f} s |", flush=True)
    if "float32" in found and max(found.values()) > MOST_RATIO * found["float32"]:
        sys.exit(f"missed the goal: a perplexity is more than {MOST_RATIO} times that of float32")


if __name__ == "__main__":
    main()
