"""An XGBoost booster for one split of the rows. XGBoost is optional, so it is imported when it is used."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from tabseq.ensemble.booster import BoosterMember
from tabseq.ensemble.booster_params import EARLY_STOPPING_ROUNDS, ROUND_COUNT, BoosterParams, ParamNames
from tabseq.ensemble.booster_training import BAGGING_FRACTION, BoosterRows, BoosterTrainer
from tabseq.preprocess.regression_losses import TWEEDIE_POWER
from tabseq.preprocess.target import Target

if TYPE_CHECKING:
    import xgboost

MIN_HESSIAN_FRACTION = 0.5  # of the mean, for the rows of a leaf; it falls as the model improves
MAX_ONE_HOT_CATEGORIES = 4  # LightGBM's default; XGBoost's never splits on a set of categories
# XGBoost has no random thresholds, so few candidates for each split take their place.
RANDOM_SPLIT_PARAMS = {"max_bin": 16, "colsample_bynode": 0.15}

MAIN_NAMES = {
    **dict.fromkeys(("n_estimators", "num_boost_round", "num_round"), ROUND_COUNT),
    "early_stopping_rounds": EARLY_STOPPING_ROUNDS,
    "eta": "learning_rate",
    "gamma": "min_split_loss",
    "lambda": "reg_lambda",
    "alpha": "reg_alpha",
    "n_jobs": "nthread",
    "random_state": "seed",
}
SUPPORTED_NAMES = (
    *(ROUND_COUNT, EARLY_STOPPING_ROUNDS, "learning_rate", "booster", "tree_method", "num_parallel_tree"),
    *("grow_policy", "max_leaves", "max_depth", "min_child_weight", "min_split_loss"),
    *("reg_alpha", "reg_lambda", "max_delta_step"),
    *("subsample", "sampling_method", "colsample_bytree", "colsample_bylevel", "colsample_bynode"),
    *("max_bin", "max_cat_to_onehot", "max_cat_threshold", "seed", "nthread", "verbosity"),
)


class XGBoostMember(BoosterMember):
    spec_type = "xgboost"

    @cached_property
    def booster(self) -> "xgboost.Booster":
        import xgboost

        return xgboost.Booster({"nthread": 1}, model_file=bytearray(self.model_text.encode()))

    def _predict_tree_scores(self, table: np.ndarray, output_count: int) -> np.ndarray:
        zero_margin = np.zeros((len(table), output_count), np.float32)  # replaces the booster's own base score
        return self.booster.inplace_predict(table, predict_type="margin", base_margin=zero_margin)

    def _predict_contributions(self, table: np.ndarray) -> np.ndarray:
        import xgboost

        matrix = xgboost.DMatrix(table, feature_types=self.booster.feature_types, enable_categorical=True, nthread=1)
        return self.booster.predict(matrix, pred_contribs=True)


def _choose_objective(target: Target) -> dict[str, str | float]:
    if target.output_count > 1:
        return {"objective": "multi:softprob", "num_class": target.output_count}
    if not target.is_regression:
        return {"objective": "binary:logistic"}
    objectives: dict[str, dict[str, str | float]] = {
        "squared": {"objective": "reg:squarederror"},
        "absolute": {"objective": "reg:absoluteerror"},
        "poisson": {"objective": "count:poisson"},
        "tweedie": {"objective": "reg:tweedie", "tweedie_variance_power": TWEEDIE_POWER},
        "quantile": {"objective": "reg:quantileerror", "quantile_alpha": target.loss.quantile},
    }
    return objectives[target.loss.name]


def _complete_overrides(params: BoosterParams) -> BoosterParams:
    """The user's `params`, with replacements for the defaults that would cancel them."""
    if params.get("booster", "gbtree") != "gbtree":
        raise ValueError("booster must be 'gbtree'. For another type, pass a configured estimator as model=.")
    return ({"max_leaves": 0} if params.get("max_depth") else {}) | params


def _compute_mean_hessian(target: Target, rows: BoosterRows) -> float:
    """Of a row at the initial scores, with its weight. With several outputs, this is the rarest class's."""
    predictions = target.apply_link(rows.init_scores)
    if not target.is_regression:
        hessians = predictions * (1 - predictions) * (2 if target.output_count > 1 else 1)
    elif target.loss.has_log_link:
        hessians = predictions**target.loss.degree
    else:
        hessians = np.ones_like(predictions)
    return float((rows.weights @ hessians).min() / len(hessians))


class XGBoostTrainer(BoosterTrainer):
    member_class = XGBoostMember
    param_names = ParamNames("XGBoost", MAIN_NAMES, SUPPORTED_NAMES)

    def _create_booster(self, train_rows: BoosterRows, validation_rows: BoosterRows) -> None:
        import xgboost

        params = self.params
        # XGBoost limits a leaf's sum of Hessians, and not its row count.
        min_leaf_hessian = MIN_HESSIAN_FRACTION * params.min_leaf_rows * _compute_mean_hessian(self.target, train_rows)
        booster_params: BoosterParams = _choose_objective(self.target) | {
            "grow_policy": "lossguide",
            "max_depth": 0,
            "max_leaves": params.leaf_count,
            "min_child_weight": min_leaf_hessian,
            "colsample_bytree": params.column_fraction,
            "learning_rate": params.learning_rate,
            "reg_lambda": params.l2_penalty,
            "subsample": BAGGING_FRACTION,
            "max_bin": params.bin_count + 1,
            "max_cat_to_onehot": MAX_ONE_HOT_CATEGORIES,
            "nthread": 1,
            "seed": self.data.seed,
        }
        if params.random_splits:
            booster_params |= RANDOM_SPLIT_PARAMS
        booster_params |= _complete_overrides(self.library_params)
        feature_types = np.full(self.data.inputs.table.shape[1], "q")
        feature_types[self.data.categorical_columns] = "c"

        def create_matrix(rows: BoosterRows, reference: "xgboost.DMatrix | None") -> "xgboost.DMatrix":
            return xgboost.QuantileDMatrix(
                self.data.inputs.table[rows.indices],
                rows.y,
                weight=rows.weights,
                base_margin=rows.init_scores,
                feature_types=feature_types.tolist(),
                enable_categorical=True,
                max_bin=int(booster_params["max_bin"]),
                nthread=1,
                ref=reference,
            )

        self._matrices = [create_matrix(train_rows, None)]
        if len(validation_rows.y):
            self._matrices.append(create_matrix(validation_rows, self._matrices[0]))
        self._validation_init_scores = validation_rows.init_scores
        self._booster = xgboost.Booster(booster_params, self._matrices)

    def _add_round(self) -> None:
        self._booster.update(self._matrices[0], self.round_count)

    def _get_validation_tree_scores(self) -> np.ndarray:
        margins = self._booster.predict(self._matrices[1], output_margin=True)
        return margins.reshape(self._validation_init_scores.shape) - self._validation_init_scores

    def _write_model(self, round_count: int) -> str:
        return self._booster[:round_count].save_raw("json").decode()
