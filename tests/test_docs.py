"""The examples in the README and the manual run as written, and the pages' links, paths and names exist."""

import inspect
import json
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path

import duckdb
import numpy as np
import onnxruntime
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

import tabseq
from default_training import set_default_training
from tabseq.cli import app
from tabseq.training.schedule import Schedule

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
DATA_LANGUAGES = ("text", "json")  # signatures, diagrams and file contents, which are not code

# Each network's training is capped, to keep the examples quick. A page whose check needs an accurate network gets more.
DEFAULT_MAX_STEPS = 8_000
MAX_STEPS_BY_PAGE = {"README.md": 160_000, "anomalies.md": 60_000, "forecasting.md": 60_000, "imputation.md": 60_000}
# These pages fit several models on thousands of rows. The others keep the default number of folds.
PAGES_WITH_TWO_FOLDS = {"README.md", "evaluation.md", "features.md", "tutorial.md", "validation.md"}

# The only shell commands that are not run. `./run` installs tabseq before it starts the demo or these tests.
EXEMPT_COMMANDS = {
    "installation": re.compile(r"^(\./run |pip install |python -m venv )"),
    "Ray cluster": re.compile(r"^ray | --ray-workers "),
    "benchmark": re.compile(r"^python benchmarks/"),
}


@dataclass
class PageRun:
    variables: dict = field(default_factory=dict)
    commands: list = field(default_factory=list)
    python_block_count: int = 0


def split_commands(block):
    lines = block.replace("\\\n", " ").splitlines()
    commands = [shlex.split(line, comments=True) for line in lines]
    return [command for command in commands if command]


def is_exempt(command):
    return any(pattern.search(" ".join(command)) for pattern in EXEMPT_COMMANDS.values())


def run_command(command):
    assert command[0] == "tabseq", f"{shlex.join(command)} is neither a tabseq command nor in EXEMPT_COMMANDS."
    result = CliRunner().invoke(app, command[1:], catch_exceptions=False)
    assert result.exit_code == 0, f"{shlex.join(command)}\n{result.output}"


def run_page(path):
    """Run the page's blocks in order, in one namespace and the current directory."""
    run = PageRun()
    for language, block in CODE_BLOCK.findall(path.read_text()):
        if language == "python":
            exec(compile(block, path.name, "exec"), run.variables)
            run.python_block_count += 1
        elif language == "sh":
            commands = [command for command in split_commands(block) if not is_exempt(command)]
            for command in commands:
                run_command(command)
            run.commands += commands
        elif language == "toml":  # its first line is a comment with the file's name
            Path(block.splitlines()[0].removeprefix("# ")).write_text(block)
        else:
            assert language in DATA_LANGUAGES, (
                f"Tag this block of {path.name} as python, sh, toml, text or json:\n{block}"
            )
    return run


def assert_frames_close(actual, expected):
    assert actual.columns == expected.columns
    features = pl.selectors.starts_with("seq_")
    assert np.isfinite(expected.select(features).to_numpy()).all()
    np.testing.assert_allclose(actual.select(features), expected.select(features), rtol=1e-4, atol=1e-4)


def check_readme(variables):
    assert variables["probabilities"].shape == (600, 2)
    assert "seq_score" in variables["test"].columns
    y_true = variables["y"][2400:]
    assert roc_auc_score(y_true, variables["test"]["seq_score"]) > 0.7
    assert roc_auc_score(y_true, variables["probabilities"][:, 1]) > 0.7
    assert "SequenceClassifier" in Path("report.html").read_text()


def check_events_page(variables):
    X = pl.DataFrame({"customer": ["ann", "bob"]})
    features = tabseq.LagFeatures(variables["events"]).fit_transform(X)
    assert features["lag_count"].to_list() == [2, 1]
    assert features["lag_amount_last"].to_list() == [30, 8]
    assert "lag_store_id_mean_all" not in features.columns
    assert variables["store_features"]["lag_count"].tolist() == [2, 0]
    regions = pl.DataFrame({"region": ["north", "south"]})
    assert tabseq.LagFeatures(variables["by_region"]).fit_transform(regions)["lag_count"].to_list() == [2, 1]


def check_leakage_page(variables):
    assert variables["features"]["lag_count"].tolist() == [1, 3]
    assert variables["features"]["lag_amount_last"].tolist() == [10, 30]


def check_related_page(variables):
    names = ["lag_card_count", "lag_terminal_count", "lag_pair_count", "lag_amount_over_card_amount_mean_all"]
    assert variables["features"][names].iloc[0].tolist() == [3, 4, 2, 5]


def check_tutorial_page(variables):
    first_block = CODE_BLOCK.search(PAGES["tutorial.md"].read_text())[2]
    assert len([line for line in first_block.splitlines() if line]) <= 15
    assert variables["backtest"].table["model"].min() > 0.75
    assert variables["scored"]["reasons"].str.count("; ").min() >= 2
    assert "Backtest" in Path("report.html").read_text()
    assert pl.read_csv("scored.csv")["reason_3"].null_count() == 0


def check_features_page(variables):
    assert roc_auc_score(variables["y"][2400:], variables["probabilities"][:, 1]) > 0.65
    assert variables["narrow_features"].width == variables["X"].width + 20


def check_evaluation_page(variables):
    scores = dict(variables["comparison"].table["model", "score"].rows())
    assert len(scores) == 5
    assert scores["full model"] > scores["naive guess"] + 0.1
    assert {"backtest", "scores", "drivers", "effects", "gates", "memory"} <= variables["report"].tables.keys()
    assert variables["backtest"].table["row_count"].to_list() == [50, 50]
    assert Path("report.html").read_text() == variables["report"].html
    assert len(variables["tuning"].table) == 2
    assert variables["tuning"].model.network.units == variables["tuning"].settings["units"]


def check_explanations_page(variables):
    reasons = variables["reasons"]
    assert reasons["row_index"].to_list() == np.repeat(range(5), 3).tolist()
    assert pl.read_csv("scored.csv")["reason_1"].to_list() == reasons["description"].gather_every(3).to_list()
    assert variables["importances"]["history of kind"] > variables["importances"]["customer"] == 0


def check_networks_page(variables):
    assert variables["features"]["seq_0"].std() > 0
    X = variables["X"]
    history = variables["events"].source.filter(pl.col("customer") == X["customer"][0], pl.col("at") < X["as_of"][0])
    assert len(variables["states"]) == history["at"].n_unique()
    assert {"entity", "time", "state_0", "update_0", "reset_0"} <= set(variables["states"].columns)


def check_imputation_page(variables):
    filled = variables["filled"].query("load__filled")
    assert filled["hour"].tolist() == [500, 501, 502, 503]
    np.testing.assert_allclose(filled["load"], 50 + 20 * np.sin(filled["hour"] / 4), atol=2)
    assert filled["load"].between(filled["load__low"], filled["load__high"]).all()


def check_resampling_page(variables):
    filled = variables["filled"]
    assert filled["minute"].tolist() == list(range(60, 2881, 60)) * 50
    assert filled["urine"].sum() == variables["log"]["urine"].sum()
    np.testing.assert_allclose(filled["pulse"], 60 + filled["stay"], atol=15)
    output = pl.read_csv("hourly.csv")
    np.testing.assert_allclose(output["urine"], filled["urine"])
    assert pl.read_csv("second_day.csv")["urine"].equals(output.filter(pl.col("minute") > 1440)["urine"])
    assert Path("stay.png").read_bytes().startswith(b"\x89PNG")
    assert "stay 7" in Path("stay.svg").read_text()


def check_rows_page(variables):
    assert pl.read_parquet("rows.parquet").equals(variables["X"].with_columns(variables["y"]))
    assert pl.read_parquet("today.parquet").equals(variables["X_today"])
    assert variables["churn_probabilities"].std() > 0
    assert variables["X_pairs"].columns == ["customer", "product", "cutoff"]


def check_anomalies_page(variables):
    scored = variables["scored"]
    assert scored["surprise"].idxmax() == 2800
    assert scored.loc[2800, ["surprise_column", "anomaly"]].tolist() == ["load", True]
    assert scored["anomaly"].mean() < 0.05


def check_forecasting_page(variables):
    forecast = variables["forecast"]
    assert forecast["steps_ahead"].tolist() == list(range(1, 25))
    np.testing.assert_allclose(forecast["load"], variables["log"]["load"][-24:], atol=5)


def check_serving_page(variables):
    assert_frames_close(variables["stream_features"], variables["batch_features"])
    assert variables["store_features"].equals(variables["lags"].transform(variables["store_rows"]))
    assert (
        pl.read_parquet("july_01.parquet")["lag_count"].sum() == (variables["orders"]["at"] < variables["today"]).sum()
    )
    assert variables["drift"].filter("alarm", aspect="values")["column"].to_list() == ["amount"]

    retrained_features = tabseq.load("churn.tabseq", events="orders.parquet").transform(variables["rows"])
    assert retrained_features.columns == variables["batch_features"].columns
    assert not np.allclose(retrained_features["seq_0"], variables["batch_features"]["seq_0"])

    session = onnxruntime.InferenceSession("step.onnx")
    input_names = {node.name for node in session.get_inputs() if not node.name.startswith("state.")}
    metadata = json.loads(session.get_modelmeta().custom_metadata_map["tabseq"])
    text = PAGES["serving.md"].read_text()
    assert [name for name in [*input_names, *metadata] if f"`{name}`" not in text] == []


def check_scale_page(variables):
    assert_frames_close(pl.read_parquet("features.parquet"), variables["encoder"].transform(variables["X"]))
    assert list(Path("checkpoints").iterdir())


def check_api_page(variables):
    with pytest.raises(tabseq.InputError, match="asof"):
        tabseq.LagFeatures(variables["events"], cutoff="asof").fit(variables["X"], variables["y"])


def check_cli_page(variables):
    assert_frames_close(pl.read_parquet("features.parquet"), pl.read_parquet("train_features.parquet"))
    assert roc_auc_score(variables["y"], pl.read_csv("predictions.csv")["probability_1"]) > 0.6
    assert "SequenceClassifier" in Path("report.html").read_text()
    log = variables["events"].source
    assert pl.read_parquet("filled.parquet")["amount__filled"].sum() == log["amount"].null_count()
    assert pl.read_parquet("weekly.parquet")["amount"].sum() == pytest.approx(log["amount"].sum())
    assert 0.01 < pl.read_parquet("scored.parquet")["anomaly"].mean() < 0.15
    assert len(pl.read_csv("forecast.csv")) == 3 * len(variables["X"])
    assert len(tabseq.load("stores.tabseq").histories_) == 2
    for name in ("today.csv", "same.csv"):
        assert pl.read_csv(name).equals(pl.read_csv("fitted.csv"))


def check_architecture_page(variables):
    X = variables["X"]
    features = variables["transformer"].transform(X).drop(X.columns)
    np.testing.assert_array_equal(variables["blocks"]["lags"], features.to_numpy())
    assert variables["dataset"].event_count == features["lag_count"].sum()


def check_format_page(variables):
    model = tabseq.load("lags.tabseq")
    history = variables["history"]
    feature_names = ["lag_" + feature["name"] for feature in history["lags"]["features"]]
    assert model.get_feature_names_out().tolist() == variables["X"].columns + feature_names
    center = variables["arrays"][history["preprocessor"]["schema"]["scaler"]["center"]["$array"]]
    np.testing.assert_allclose(center, [variables["events"].source["amount"].median()], rtol=0.05)


def check_windows_page(variables):
    name = "window_kind_refund_amount_sum_30d"
    table = variables["table"]
    assert table.columns[-3:] == ["window_amount_mean_30d", "window_kind_distinct_90d", name]
    query = re.search(r"```text\n(.*?)```", PAGES["windows.md"].read_text(), re.DOTALL)[1]
    with duckdb.connect() as connection:
        connection.register("events", variables["events"].source.to_arrow())
        connection.from_arrow(variables["X"].to_arrow()).create("X")
        expected = connection.sql(f"{query} ORDER BY X.rowid").pl().to_series()
    assert expected.count()
    np.testing.assert_allclose(table[name], expected)
    np.testing.assert_allclose(pl.read_parquet("features.parquet")[name], expected)


def check_validation_page(variables):
    scores = variables["model"].validation_scores_
    assert scores["split"] == "time"
    assert scores["model"] > scores["constant"] + 0.1


def check_vector_page(variables):
    assert "pretrained vector" in variables["model"].validation_scores_["members"]
    assert variables["semi_supervised"].probe_ is not None
    assert variables["neighbors"].shape == (1, 6)
    assert np.mean(variables["new_clusters"] == variables["clustering"].labels_) > 0.9


RESULT_CHECKS = {
    "README.md": check_readme,
    "anomalies.md": check_anomalies_page,
    "api.md": check_api_page,
    "architecture.md": check_architecture_page,
    "cli.md": check_cli_page,
    "evaluation.md": check_evaluation_page,
    "events.md": check_events_page,
    "explanations.md": check_explanations_page,
    "features.md": check_features_page,
    "forecasting.md": check_forecasting_page,
    "format.md": check_format_page,
    "windows.md": check_windows_page,
    "imputation.md": check_imputation_page,
    "leakage.md": check_leakage_page,
    "networks.md": check_networks_page,
    "related.md": check_related_page,
    "resampling.md": check_resampling_page,
    "rows.md": check_rows_page,
    "scale.md": check_scale_page,
    "serving.md": check_serving_page,
    "tutorial.md": check_tutorial_page,
    "validation.md": check_validation_page,
    "vector.md": check_vector_page,
}


@pytest.fixture
def capped_training(page_name, monkeypatch):
    create_schedule = Schedule.from_records

    def create_capped_schedule(job, records):
        schedule = create_schedule(job, records)
        schedule.max_cost = min(schedule.max_cost, MAX_STEPS_BY_PAGE.get(page_name, DEFAULT_MAX_STEPS))
        return schedule

    monkeypatch.setattr(Schedule, "from_records", create_capped_schedule)
    if page_name in PAGES_WITH_TWO_FOLDS:
        set_default_training(monkeypatch, tabseq.Training(folds=2))


@pytest.mark.usefixtures("capped_training")
@pytest.mark.filterwarnings("error::tabseq.TabseqWarning")
@pytest.mark.parametrize("page_name", PAGES)
def test_examples_run_and_give_documented_results(page_name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = run_page(PAGES[page_name])
    if page_name in RESULT_CHECKS:
        RESULT_CHECKS[page_name](run.variables)
    else:
        assert not run.python_block_count and not run.commands, f"Add a check of {page_name} to RESULT_CHECKS."


def read_prose(path):
    return CODE_BLOCK.sub("", path.read_text())


def list_anchors(path):
    """The anchors that GitHub derives from the page's headings."""
    headings = re.findall(r"^#+ (.*)$", read_prose(path), re.MULTILINE)
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def list_relative_links(path):
    """Each link's target file and anchor."""
    links = []
    for target in re.findall(r"\]\(([^)\s]+)\)", read_prose(path)):
        if "://" not in target:
            file_name, _, anchor = target.partition("#")
            links.append(((path.parent / file_name).resolve() if file_name else path, anchor))
    return links


@pytest.mark.parametrize("page_name", PAGES)
def test_relative_links_and_anchors_resolve(page_name):
    for target, anchor in list_relative_links(PAGES[page_name]):
        assert target.exists()
        if anchor:
            assert anchor in list_anchors(target)


def test_readme_links_every_page():
    linked_names = {target.name for target, _ in list_relative_links(PAGES["README.md"])}
    assert PAGES.keys() - linked_names == {"README.md"}


@pytest.mark.parametrize("page_name", PAGES)
def test_repository_paths_exist(page_name):
    paths = re.findall(
        r"(?<![\w/.])(?:benchmarks|docs|pipelines|tabseq|tests)/[\w/.]*[\w/]", PAGES[page_name].read_text()
    )
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_architecture_page_uses_names_from_source():
    source = "\n".join(path.read_text() for path in ROOT.glob("tabseq/**/*.py"))
    defined_names = set(re.findall(r"(?:class|def|type) (\w+)", source))
    defined_names |= set(re.findall(r"^ *(?:self\.)?(\w+)(?::| =) ", source, re.MULTILINE))
    prose = read_prose(PAGES["architecture.md"])
    assert set(re.findall(r"`(\w+)`", prose)) - defined_names == set()
    paths = re.findall(r"`([\w/]+(?:/|\.py))`", prose)
    assert [path for path in paths if not (ROOT / "tabseq" / path).exists()] == []


@pytest.mark.parametrize("name", dir(tabseq))
def test_api_page_gives_each_name_with_its_arguments(name):
    text = PAGES["api.md"].read_text()
    if name in ("FULL_HISTORY", "InputError", "TabseqWarning", "SparseLogWarning"):
        assert f"`{name}`" in text
        return
    documented_arguments = re.search(rf"^{name}\((.*?)\)$", text, re.MULTILINE | re.DOTALL)[1]
    documented_names = re.findall(r"(?:^|,\s+)(?:\*\*)?(\w+)", documented_arguments)
    assert documented_names == list(inspect.signature(getattr(tabseq, name)).parameters)
