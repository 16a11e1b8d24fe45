"""Small models as scikit-learn, LightGBM and XGBoost train them and their converters export them."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field

import lightgbm
import numpy as np
import onnx
import onnxmltools
import skl2onnx
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn import compose, ensemble, impute, linear_model, naive_bayes, neighbors, preprocessing, svm, tree
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline

FEATURES = 6
NAMES = np.array(["walk", 'say "hi" */', "läuft\\", "rest"])
"""Labels that are not safe to paste into C."""


def features(rows, seed, *, missing=False):
    """The first column is a category from 0 to 5, and the second has few values, among them zero."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, FEATURES)).astype(np.float32)
    x[:, 0], x[:, 1] = random.integers(0, 6, rows), random.integers(-2, 3, rows)
    if missing:
        x[:, 2:][random.random((rows, FEATURES - 2)) < 0.15] = np.nan
    return x


def _quantity(x):
    x = np.nan_to_num(x, nan=1.5)
    return np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] / 2 + x[:, 3] - np.abs(x[:, 4])


def _classes(x, count):
    return np.digitize(_quantity(x), np.quantile(_quantity(x), np.arange(1, count) / count))


TARGETS = {
    "quantity": _quantity,
    "quantities": lambda x: np.stack([_quantity(x), np.nan_to_num(x[:, 5])], 1),
    "two": lambda x: _classes(x, 2),
    "three": lambda x: _classes(x, 3),
    "odd numbers": lambda x: np.array([7, -3, 100, 12])[_classes(x, 4)],
    "two names": lambda x: NAMES[_classes(x, 2)],
    "names": lambda x: NAMES[_classes(x, 4)],
}


def to_onnx(estimator, width):
    """With each converter's defaults, and so with ZipMap."""
    types = [("X", FloatTensorType([None, width]))]
    if isinstance(estimator, lightgbm.LGBMModel):
        return onnxmltools.convert_lightgbm(estimator, initial_types=types)
    if isinstance(estimator, xgboost.XGBModel):
        return onnxmltools.convert_xgboost(estimator, initial_types=types)
    return skl2onnx.to_onnx(
        estimator, np.zeros((1, width), np.float32), target_opset={"": 18, "ai.onnx.ml": 3}
    )


@dataclass(frozen=True)
class Export:
    make: Callable[[], object]
    target: str
    missing: bool = False
    fit: dict = field(default_factory=dict)

    def fitted(self):
        x, estimator = features(200, 0, missing=self.missing), self.make()
        seeds = {name: 0 for name in estimator.get_params() if name.endswith("random_state")}
        with warnings.catch_warnings(action="ignore"):
            return estimator.set_params(**seeds).fit(x, TARGETS[self.target](x), **self.fit)

    def model(self):
        with warnings.catch_warnings(action="ignore"):
            return to_onnx(self.fitted(), FEATURES)


def _encoded_columns(encoder, last):
    scaled = make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
    columns = [("category", encoder, [0]), ("scaled", scaled, [1, 2, 3])]
    return make_pipeline(compose.ColumnTransformer(columns), last)


_LIGHT = {"n_estimators": 6, "num_leaves": 9, "min_child_samples": 5, "verbose": -1, "n_jobs": 1}
_EXTREME = {"n_estimators": 6, "max_depth": 4, "n_jobs": 1}

EXPORTS = {
    "tree": Export(tree.DecisionTreeClassifier, "odd numbers", missing=True),
    "forest": Export(lambda: ensemble.RandomForestClassifier(10, max_depth=6), "names", missing=True),
    "forest of two classes": Export(lambda: ensemble.RandomForestClassifier(10), "two names"),
    "extra trees": Export(lambda: ensemble.ExtraTreesRegressor(5, max_depth=5), "quantities"),
    "boosting": Export(lambda: ensemble.GradientBoostingClassifier(n_estimators=5), "three"),
    "boosting of two classes": Export(lambda: ensemble.GradientBoostingClassifier(n_estimators=9), "two"),
    "histogram boosting": Export(
        lambda: ensemble.HistGradientBoostingRegressor(max_iter=9), "quantity", True
    ),
    "adaboost": Export(lambda: ensemble.AdaBoostClassifier(n_estimators=3), "names"),
    "isolation forest": Export(lambda: ensemble.IsolationForest(n_estimators=2, max_samples=32), "two"),
    "lightgbm": Export(lambda: lightgbm.LGBMClassifier(**_LIGHT), "names", missing=True),
    "lightgbm of two classes": Export(lambda: lightgbm.LGBMClassifier(**_LIGHT), "two", missing=True),
    "lightgbm with categories": Export(
        lambda: lightgbm.LGBMRegressor(min_data_per_group=5, cat_smooth=1, **_LIGHT),
        "quantity",
        fit={"categorical_feature": [0]},
    ),
    "xgboost": Export(lambda: xgboost.XGBClassifier(**_EXTREME), "three", missing=True),
    "xgboost of two classes": Export(lambda: xgboost.XGBClassifier(**_EXTREME), "two", missing=True),
    "xgboost regressor": Export(lambda: xgboost.XGBRegressor(**_EXTREME), "quantity", missing=True),
    "svc": Export(lambda: svm.SVC(probability=True), "names"),
    "svc of two classes": Export(lambda: svm.SVC(kernel="poly", coef0=1, probability=True), "two"),
    "svc without probabilities": Export(lambda: svm.NuSVC(kernel="sigmoid", gamma=0.02), "three"),
    "linear svc": Export(lambda: svm.SVC(kernel="linear"), "two names"),
    "svr": Export(lambda: svm.SVR(kernel="poly", degree=4), "quantity"),
    "one-class svm": Export(svm.OneClassSVM, "two"),
    "one-hot pipeline": Export(
        lambda: _encoded_columns(preprocessing.OneHotEncoder(), linear_model.LogisticRegression()),
        "names",
        missing=True,
    ),
    "ordinal pipeline": Export(
        lambda: _encoded_columns(preprocessing.OrdinalEncoder(), tree.DecisionTreeRegressor(max_depth=5)),
        "quantity",
        missing=True,
    ),
    "network": Export(lambda: MLPClassifier((8,), max_iter=20), "names"),
    "naive bayes": Export(naive_bayes.GaussianNB, "two names"),
    "neighbours": Export(lambda: neighbors.KNeighborsClassifier(3), "odd numbers"),
}


def on_thresholds(model, x):
    """The rows, with half of the features that trees read moved onto a threshold, or just beside one."""
    x, random = x.copy(), np.random.default_rng(0)
    for node in model.graph.node:
        given = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        if "nodes_values" not in given or node.input[0] != model.graph.input[0].name:
            continue
        is_branch = np.array(given["nodes_modes"]) != b"LEAF"
        read, thresholds = (np.array(given[name])[is_branch] for name in ("nodes_featureids", "nodes_values"))
        for feature in np.unique(read):
            chosen = random.choice(thresholds[read == feature], len(x)).astype(x.dtype)
            beside = np.nextafter(chosen, chosen + random.integers(-1, 2, len(x)).astype(x.dtype))
            x[:, feature] = np.where(random.random(len(x)) < 0.5, beside, x[:, feature])
    return x
