"""A LightGBM booster for one split of the rows."""

from functools import cached_property, partial

import lightgbm
import numpy as np
from lightgbm.basic import _ConfigAliases
from scipy import special

from tabseq.ensemble.booster import BoosterMember
from tabseq.ensemble.booster_params import EARLY_STOPPING_ROUNDS, ROUND_COUNT, BoosterParams, ParamNames
from tabseq.ensemble.booster_training import BAGGING_FRACTION, BoosterRows, BoosterTrainer
from tabseq.parallel import TimeBudget
from tabseq.preprocess.regression_losses import TWEEDIE_POWER
from tabseq.preprocess.target import Target

EPSILON = 1e-15
MAX_IMPLIED_DEPTH = 10  # of the leaf count that follows from max_depth

# The library publishes its aliases nowhere else.
_ALIASES = _ConfigAliases._get_all_param_aliases()  # noqa: SLF001
MAIN_NAMES = {alias: name for name, aliases in _ALIASES.items() for alias in aliases}
SUPPORTED_NAMES = (
    *(ROUND_COUNT, EARLY_STOPPING_ROUNDS, "learning_rate", "boosting", "extra_trees"),
    *("num_leaves", "max_depth", "min_data_in_leaf", "min_sum_hessian_in_leaf", "min_gain_to_split"),
    *("lambda_l1", "lambda_l2", "max_delta_step", "path_smooth", "cegb_tradeoff", "cegb_penalty_split"),
    *("bagging_fraction", "pos_bagging_fraction", "neg_bagging_fraction", "bagging_freq"),
    *("data_sample_strategy", "top_rate", "other_rate", "feature_fraction", "feature_fraction_bynode"),
    *("min_data_per_group", "max_cat_threshold", "cat_l2", "cat_smooth", "max_cat_to_onehot"),
    *("max_bin", "min_data_in_bin", "bin_construct_sample_cnt", "use_missing", "zero_as_missing"),
    *("enable_bundle", "is_enable_sparse", "feature_pre_filter"),
    *("use_quantized_grad", "num_grad_quant_bins", "quant_train_renew_leaf", "stochastic_rounding"),
    *("seed", "bagging_seed", "feature_fraction_seed", "extra_seed", "data_random_seed", "deterministic"),
    *("num_threads", "force_col_wise", "force_row_wise", "histogram_pool_size", "verbosity"),
)


class LightGBMMember(BoosterMember):
    spec_type = "lightgbm"

    @cached_property
    def booster(self) -> lightgbm.Booster:
        return lightgbm.Booster(model_str=self.model_text)

    def _predict_tree_scores(self, table: np.ndarray, output_count: int) -> np.ndarray:
        return np.asarray(self.booster.predict(table, raw_score=True, num_threads=1))

    def _predict_contributions(self, table: np.ndarray) -> np.ndarray:
        return np.asarray(self.booster.predict(table, pred_contrib=True, num_threads=1))


def _choose_objective(target: Target) -> dict[str, str | float]:
    if not target.is_regression:
        return {"objective": "binary" if target.output_count == 1 else "multiclass", "num_class": target.output_count}
    objectives: dict[str, dict[str, str | float]] = {
        "squared": {"objective": "l2"},
        "absolute": {"objective": "l1"},
        "poisson": {"objective": "poisson"},
        "tweedie": {"objective": "tweedie", "tweedie_variance_power": TWEEDIE_POWER},
        "quantile": {"objective": "quantile", "alpha": target.loss.quantile},
    }
    return objectives[target.loss.name]


def _complete_overrides(params: BoosterParams) -> BoosterParams:
    """The user's `params`, with replacements for the defaults that would contradict or cancel them."""
    if params.get("boosting", "gbdt") not in ("gbdt", "gbrt", "goss"):
        raise ValueError("boosting must be 'gbdt' or 'goss'. For another type, pass a configured estimator as model=.")
    implied_params: BoosterParams = {}
    if params.get("max_depth", 0) > 0:
        implied_params["num_leaves"] = 2 ** min(params["max_depth"], MAX_IMPLIED_DEPTH)
    if "goss" in (params.get("boosting"), params.get("data_sample_strategy")):
        implied_params["bagging_fraction"] = 1
    if params.get("force_row_wise"):
        implied_params["force_col_wise"] = False
    return implied_params | params


class LightGBMTrainer(BoosterTrainer):
    member_class = LightGBMMember
    param_names = ParamNames("LightGBM", MAIN_NAMES, SUPPORTED_NAMES)

    def _create_booster(self, train_rows: BoosterRows, validation_rows: BoosterRows) -> None:
        params = self.params
        booster_params = _choose_objective(self.target) | {
            "metric": "none",
            "extra_trees": params.random_splits,
            "num_leaves": params.leaf_count,
            "min_data_in_leaf": params.min_leaf_rows,
            "feature_fraction": params.column_fraction,
            "learning_rate": params.learning_rate,
            "lambda_l2": params.l2_penalty,
            "bagging_fraction": BAGGING_FRACTION,
            "bagging_freq": 1,
            "max_bin": params.bin_count,
            "bin_construct_sample_cnt": 20_000,
            "force_col_wise": True,  # skips the columns that a tree didn't sample
            "num_threads": 1,
            "seed": self.data.seed,
            "data_random_seed": 0,  # of the bins, which the folds share
            "verbosity": -1,
        }
        booster_params |= _complete_overrides(self.library_params)
        # Sparse bins only change the storage, and LightGBM 4.7 corrupts memory when it trains on a subset of them.
        booster_params["is_enable_sparse"] = False

        # Binning takes as long as training, so all folds and learners share it.
        all_rows = self.data.cache.get_value(partial(self._bin_table, booster_params))

        def select_rows(rows: BoosterRows) -> lightgbm.Dataset:
            dataset = all_rows.subset(rows.indices.tolist(), booster_params).construct()
            return dataset.set_label(rows.y).set_weight(rows.weights).set_init_score(rows.init_scores.ravel("F"))

        self._booster = lightgbm.Booster(booster_params, select_rows(train_rows))
        self._validation_init_scores = validation_rows.init_scores
        if len(validation_rows.y):
            self._booster.add_valid(select_rows(validation_rows), "validation")

    def _bin_table(self, params: BoosterParams) -> lightgbm.Dataset:
        table = self.data.inputs.table
        columns = self.data.categorical_columns
        return lightgbm.Dataset(table, np.zeros(len(table)), categorical_feature=columns, params=params).construct()

    def create_member(self, stage_count: int, budget: TimeBudget) -> BoosterMember:
        # Training may continue in a new thread. LightGBM's log level is thread-local, and any dataset sets it.
        lightgbm.Dataset(np.zeros((1, 1)), params={"verbosity": self._booster.params["verbosity"]}).construct()
        return super().create_member(stage_count, budget)

    def _add_round(self) -> None:
        self._booster.update()

    def _get_validation_tree_scores(self) -> np.ndarray:
        predictions = []

        def record_predictions(values: np.ndarray, _dataset: lightgbm.Dataset) -> list[tuple[str, float, bool]]:
            predictions.append(values.reshape(self._validation_init_scores.shape))
            return []

        self._booster.eval_valid(record_predictions)  # only a custom metric sees the cached predictions
        return self._invert_link(predictions[0]) - self._validation_init_scores

    def _invert_link(self, predictions: np.ndarray) -> np.ndarray:
        """Unlike the target's own, it doesn't limit the probabilities of a very rare class."""
        if self.target.is_regression:
            return self.target.invert_link(predictions)
        probabilities = predictions.clip(EPSILON, 1 - EPSILON)
        return special.logit(probabilities) if self.target.output_count == 1 else np.log(probabilities)

    def _write_model(self, round_count: int) -> str:
        return self._booster.model_to_string(num_iteration=round_count)
