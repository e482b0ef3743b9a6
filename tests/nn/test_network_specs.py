"""A network's spec determines its outputs, whatever the defaults are when it is loaded."""

import dataclasses
import json

import numpy as np
import pytest
import torch

from tabseq.nn.batch import Batch, Cutoffs
from tabseq.nn.config import Config
from tabseq.nn.initialization import make_constant, seed_weights
from tabseq.nn.input_sizes import GridLayout, InputSizes
from tabseq.nn.models import AnomalyNet, ForecastNet, ImputationNet, SelfSupervisedEncoder, SupervisedNet
from tabseq.nn.models.forecast import ForecastQueries, ForecastSpec
from tabseq.nn.models.growth import find_new_codes, find_source_codes
from tabseq.nn.models.self_supervised import SelfSupervisedConfig, VectorColumn
from tabseq.nn.models.supervised import Context, ContextSizes
from tabseq.nn.queries import Cells, separate_queries
from tabseq.nn.running_means import RunningMeansConfig
from tabseq.settings import Network

STEP_COUNT = 120
CARDINALITIES = [5, 300]
INPUTS = InputSizes(
    value_count=7, calendar_width=2, cardinalities=CARDINALITIES, text_columns=[0], grid=GridLayout(1, 2, 3)
)
NETWORK = Network(units=64, embedding=16, readout="attention")
CONTEXT_SIZES = ContextSizes(number_count=3, lag_count=4, category_column_count=2, total_cardinality=9)
FORECAST_SPEC = ForecastSpec(target_columns=[0, 2], known_value_columns=[3], known_category_columns=[1], seasons=[6.0])
EXTRA_ARGUMENTS = {
    SelfSupervisedEncoder: [],
    SupervisedNet: [CONTEXT_SIZES, 2],
    ImputationNet: [False],
    AnomalyNet: [],
    ForecastNet: [FORECAST_SPEC],
}
CUTOFFS = Cutoffs(history=torch.tensor([0, 2, 2]), end=torch.tensor([30, 41, 110]), idle_time=torch.arange(3.0))


def create_encoder(network):
    """Its vector has every candidate."""
    encoder = SelfSupervisedEncoder(INPUTS, network, SelfSupervisedConfig.from_log(INPUTS, time_horizons=[1.0, 4.0]))
    candidates = encoder.run_head(make_constant(1, encoder.backbone.summary_width, value=0)).candidates
    columns = [VectorColumn(group, index) for group, values in candidates.items() for index in range(values.shape[1])]
    encoder.set_projection(columns, torch.eye(len(columns), dtype=torch.float32), make_constant(len(columns), value=0))
    return encoder


def create_net(net_type, network=NETWORK):
    """Its weights are perturbed, since the output layers start at zero."""
    with seed_weights(0):
        if net_type is SelfSupervisedEncoder:
            net = create_encoder(network)
        else:
            net = net_type(INPUTS, *EXTRA_ARGUMENTS[net_type], network)
    generator = torch.Generator().manual_seed(0)
    for weight in net.parameters():
        weight.data += 0.1 * torch.randn(weight.shape, generator=generator)
    return net


def make_batch():
    rng = np.random.default_rng(0)
    values = np.where(rng.random((STEP_COUNT, 7)) < 0.4, np.nan, rng.normal(size=(STEP_COUNT, 7)))
    codes = rng.integers(CARDINALITIES, size=(STEP_COUNT, 2)) + np.array([0, CARDINALITIES[0]])
    return Batch(
        offsets=torch.tensor([0, 40, 40, STEP_COUNT]),
        values=torch.tensor(values).float(),
        gap=torch.tensor(rng.exponential(size=STEP_COUNT)).float(),
        event_counts=torch.ones(STEP_COUNT),
        calendar=torch.tensor(rng.normal(size=(STEP_COUNT, 2))).float(),
        bags=2 * torch.arange(STEP_COUNT)[:, None] + torch.arange(3),
        codes=torch.tensor(codes).flatten().int(),
        weights=torch.ones(2 * STEP_COUNT),
        first_event=torch.arange(STEP_COUNT),
        text_bytes=torch.tensor(rng.integers(97, 100, size=(STEP_COUNT, 1, 3))).byte(),
    )


BATCH = make_batch()
CONTEXT = Context(numbers=torch.ones(3, 3), lags=torch.ones(3, 4), codes=torch.tensor([[0, 4], [1, 6], [3, 8]]))


@torch.no_grad()
def compute_outputs(net, batch=BATCH, context=CONTEXT):
    if isinstance(net, SelfSupervisedEncoder):
        return net(net.backbone(batch), CUTOFFS)
    if isinstance(net, SupervisedNet):
        return net.merge_heads(net(net.backbone(batch), CUTOFFS, context))
    if isinstance(net, AnomalyNet):
        likelihood, _ = net(batch, net.create_state(batch.history_count))
        return torch.cat([likelihood.loss, likelihood.surprise], 1)
    if isinstance(net, ForecastNet):
        origin = torch.arange(STEP_COUNT)
        return net(batch, ForecastQueries(origin, lead_time=1 + origin.float() / 8, future=batch))
    imputation_context, queries = separate_queries(batch)
    output = net.create_predictor(imputation_context)(queries, Cells.from_mask(batch.values.isnan()))
    distribution = net.category_head(output.hidden, output.neighbor_codes[:, 1], 1)
    probability = distribution.compute_probability(batch.get_single_codes()[:, 1])
    return torch.cat([output.quantiles.flatten(), probability])


def list_constants(config_spec):
    """Each constant as the dict that holds it, and its key."""
    for key, value in config_spec.items():
        if isinstance(value, dict):
            yield from list_constants(value)
        else:
            yield config_spec, key


def change_constant(value):
    if isinstance(value, list):
        return [item + 1 for item in value] + value[:1]
    return value // 2 if isinstance(value, int) else value * 0.5 + 0.1


def depends_on_constant(net, key):
    """Whether changing the constant changes the outputs, or the shapes of the weights."""
    spec = net.to_spec()
    for parent, name in list_constants(spec["config"]):
        if name == key:
            parent[name] = change_constant(parent[name])
    try:
        changed_net = type(net).from_spec(spec)
    except RuntimeError as error:
        return "size mismatch" in str(error)
    return not torch.equal(compute_outputs(changed_net), compute_outputs(net))


@pytest.mark.parametrize("net_type", EXTRA_ARGUMENTS)
def test_loaded_net_ignores_defaults(net_type, monkeypatch):
    net = create_net(net_type)
    expected = compute_outputs(net)
    spec = net.to_spec()
    arrays = {name: spec.pop(name) for name in ("weights", "importance")}
    spec = json.loads(json.dumps(spec)) | arrays
    for settings_type in [Network, *Config.__subclasses__()]:
        monkeypatch.setattr(settings_type.__init__, "__defaults__", None)
        for field in dataclasses.fields(settings_type):
            monkeypatch.delattr(settings_type, field.name, raising=False)

    loaded_net = net_type.from_spec(spec)
    assert torch.equal(compute_outputs(loaded_net), expected)
    assert loaded_net.config == net.config
    np.testing.assert_equal(loaded_net.to_spec(), spec)


@pytest.mark.parametrize("net_type", EXTRA_ARGUMENTS)
def test_every_saved_constant_is_used(net_type):
    net = create_net(net_type)
    keys = {key for _, key in list_constants(net.config.to_spec())}
    keys.remove("max_offset")  # the read-out is "attention"
    if net_type not in (SelfSupervisedEncoder, SupervisedNet):  # the others compute no summary
        keys -= {"memory_decay", "log_count_center", "attention_sharpness"}
    if net_type is not SelfSupervisedEncoder:  # the others have no running means
        keys -= {"has_running_means", *vars(RunningMeansConfig())}
    assert {key for key in keys if not depends_on_constant(net, key)} == set()


def test_saved_max_offset_is_used():
    assert depends_on_constant(create_net(SelfSupervisedEncoder, Network(readout="max")), "max_offset")


@pytest.mark.parametrize("net_type", EXTRA_ARGUMENTS)
def test_spec_without_a_constant_is_rejected(net_type):
    spec = create_net(net_type).to_spec()
    for parent, key in list(list_constants(spec["config"])):
        value = parent.pop(key)
        with pytest.raises(KeyError, match=key):
            net_type.from_spec(spec)
        parent[key] = value


def test_loading_preserves_global_random_state():
    spec = create_net(SupervisedNet).to_spec()
    expected = torch.get_rng_state()
    SupervisedNet.from_spec(spec)
    assert torch.equal(torch.get_rng_state(), expected)


def test_new_codes_start_from_rare_code():
    source_codes = find_source_codes([2, 3], [4, 4], rare_code=1)
    assert source_codes.tolist() == [0, 1, 1, 1, 2, 3, 4, 3]
    assert find_new_codes(source_codes).tolist() == [0, 1, 4, 5, 6]


@pytest.mark.parametrize("net_type", [SelfSupervisedEncoder, SupervisedNet])
def test_grown_net_keeps_outputs_and_importance(net_type):
    net = create_net(net_type)
    net.importance = {name: np.ones(weight.shape, np.float32) for name, weight in net.named_parameters()}
    cardinalities = [8, 302]
    static_source_codes = find_source_codes([4, 5], [6, 5], rare_code=1)
    if net_type is SupervisedNet:
        grown_net = net.grow_vocabularies(cardinalities, static_source_codes)
    else:
        grown_net = net.grow_vocabularies(cardinalities)

    new_codes = find_new_codes(find_source_codes(CARDINALITIES, cardinalities))
    batch = dataclasses.replace(BATCH, codes=torch.tensor(new_codes).int()[BATCH.codes])
    context = dataclasses.replace(CONTEXT, codes=torch.tensor(find_new_codes(static_source_codes))[CONTEXT.codes])
    assert torch.equal(compute_outputs(grown_net, batch, context), compute_outputs(net))
    assert np.flatnonzero(grown_net.importance["backbone.embeddings"].any(1)).tolist() == new_codes.tolist()
    assert grown_net.inputs.cardinalities == cardinalities
    assert net.inputs.cardinalities == [5, 300]


@pytest.mark.parametrize("net_type", EXTRA_ARGUMENTS)
def test_net_ignores_default_dtype(net_type):
    net = create_net(net_type)
    torch.set_default_dtype(torch.float64)
    try:
        outputs = compute_outputs(net_type.from_spec(net.to_spec()))
    finally:
        torch.set_default_dtype(torch.float32)
    torch.testing.assert_close(outputs, compute_outputs(net), rtol=0, atol=0)
