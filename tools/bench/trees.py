"""Tree ensembles: a random forest on Cortex-M cores, and boosted trees beside onnxruntime on this machine."""

import argparse
import tempfile
from functools import cache
from pathlib import Path

import lightgbm
import numpy as np
import onnx
import xgboost
from sklearn import datasets, ensemble

import graven
from bench.host import bind_graven, bind_onnxruntime, least_seconds, print_row
from graven_toolchain import Measurement
from testkit.agreement import assert_close
from testkit.onnx.exports import to_onnx
from testkit.onnx.models import save

ROWS = 100
BOOSTED = {
    "scikit-learn, depth 3": ensemble.GradientBoostingRegressor(n_estimators=300, random_state=0),
    "XGBoost, depth 6": xgboost.XGBRegressor(n_estimators=300, learning_rate=0.05, n_jobs=1),
    "LightGBM, 31 leaves": lightgbm.LGBMRegressor(n_estimators=300, n_jobs=1, verbose=-1),
    "XGBoost, 10 classes": xgboost.XGBClassifier(n_estimators=30, n_jobs=1),
}


@cache
def digits() -> tuple[np.ndarray, np.ndarray]:
    x, y = datasets.load_digits(return_X_y=True)
    return x.astype(np.float32), y


@cache
def digits_forest() -> onnx.ModelProto:
    x, y = digits()
    forest = ensemble.RandomForestClassifier(30, max_depth=10, random_state=0)
    return to_onnx(forest.fit(x[:1000], y[:1000]), 64)


def measurements(artifact: graven.Artifact, rows: np.ndarray) -> list[Measurement]:
    harness = artifact.harness()
    return [harness.measure([row[None]]) for row in rows]


def float_routines(artifact: graven.Artifact, row: np.ndarray) -> list[str]:
    """The functions of the compiler's library that one run enters."""
    functions = artifact.harness().profile([row[None]]).functions
    return sorted(name for name in functions if name.startswith("__"))


def measure_cores(folder: Path) -> None:
    path, rows = save(digits_forest(), folder), digits()[0][1000::40]
    (nodes,) = (
        len(each.ints) for each in digits_forest().graph.node[0].attribute if each.name == "nodes_nodeids"
    )
    print_row(f"30 trees, {nodes:,} nodes", "Mean instructions", "Most", "Flash", "RAM", "Float routines")
    print("|---|--:|--:|--:|--:|---|")
    for core in ("cortex-m4", "cortex-m0plus"):
        artifact = graven.compile(path, core, shape={"X": (1, 64)})
        costs = measurements(artifact, rows)
        counts = [each.instructions for each in costs]
        figures = np.mean(counts), max(counts), costs[0].flash_bytes, costs[0].ram_bytes
        routines = ", ".join(f"`{name}`" for name in float_routines(artifact, rows[0])) or "none"
        print_row(f"`{core}`", *(f"{each:,.0f}" for each in figures), routines)


def measure_host(folder: Path, seconds: float) -> None:
    x, y = digits()
    print_row(f"300 trees, {ROWS} rows", "onnxruntime, µs", "`native`", "`portable`")
    print("|---|--:|--:|--:|")
    for name, estimator in BOOSTED.items():
        path, inputs = save(to_onnx(estimator.fit(x[ROWS:], y[ROWS:]), 64), folder), {"X": x[:ROWS]}
        peer, own = bind_onnxruntime(path, inputs), []
        for target in ("native", "portable"):
            artifact = graven.compile(path, target, shape={"X": (ROWS, 64)})
            harness = artifact.harness()
            own.append(bind_graven(artifact, harness.toolchain.shared_library(harness.folder), inputs))
        peer_seconds, *own_seconds = least_seconds([each.run for each in (peer, *own)], seconds)
        for each in own:
            assert_close(each.outputs(), peer.outputs(), label=name)
        print_row(name, f"{peer_seconds * 1e6:,.0f}", *(f"{each / peer_seconds:.2f}" for each in own_seconds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1, help="spent timing each boosted model")
    seconds = parser.parse_args().seconds
    with tempfile.TemporaryDirectory() as folder:
        measure_cores(Path(folder))
        print()
        measure_host(Path(folder), seconds)


if __name__ == "__main__":
    main()
