import polars as pl

import tabseq
from synthetic_logs import assert_close, compute_output, create_model, make_log, make_rows, wrap_log
from tabseq.attribution import step_effects

LOG = make_log(0)
X, Y = make_rows(0)


def test_step_effect_equals_change_from_deleting_step(monkeypatch):
    monkeypatch.setattr(step_effects, "MAX_EXPLAINED_STEPS", 5)
    model = create_model("SequenceClassifier", wrap_log(LOG)).fit(X, Y)
    row = X.filter(id=7).sort("cutoff").tail(1)

    def predict_probability(log):
        return compute_output(model, row, log)[0, 1]

    effects = tabseq.report(model, X, show=7).tables["effects"]
    probabilities_without_step = [predict_probability(LOG.filter(pl.col("t") != time)) for time in effects["time"]]
    assert len(effects) == 5
    assert_close(effects["effect"], predict_probability(LOG) - probabilities_without_step, 1e-3)
