"""Runs the foundation models' own code, with small untrained networks in place of the downloaded weights."""

import runpy
from pathlib import Path

import pytest
import torch

PIPELINE = runpy.run_path(str(Path(__file__).parents[1] / "pipelines" / "foundation_models.py"))


def create_untrained_tabicl(directory):
    from tabicl._model.tabicl import TabICL

    config = {
        "embed_dim": 16,
        "col_num_blocks": 1,
        "col_num_inds": 4,
        "row_num_blocks": 1,
        "row_nhead": 2,
        "icl_num_blocks": 1,
    }
    weights_path = directory / "weights"
    torch.save({"config": config, "state_dict": TabICL(**config).state_dict()}, weights_path)
    return PIPELINE["create_tabicl"](model_path=weights_path, allow_auto_download=False, n_estimators=1)


def create_untrained_tabpfn(directory):
    from tabpfn.architectures import tabpfn_v2
    from tabpfn.base import ModelSpecs
    from tabpfn.constants import ModelVersion
    from tabpfn.inference_config import InferenceConfig

    config = tabpfn_v2.TabPFNV2Config(max_num_classes=10, emsize=16, nlayers=1, nhead=2)
    inference_config = InferenceConfig.get_default("multiclass", ModelVersion.V2)
    specs = ModelSpecs(tabpfn_v2.get_architecture(config), config, inference_config)
    return PIPELINE["create_tabpfn"](model_path=specs, n_estimators=1)


@pytest.mark.filterwarnings("ignore:Running on CPU")
@pytest.mark.parametrize("create_table_model", [create_untrained_tabicl, create_untrained_tabpfn])
def test_foundation_model_works_as_table_model(create_table_model, tmp_path, capsys):
    torch.manual_seed(0)
    model = PIPELINE["fit_and_evaluate"](create_table_model(tmp_path), row_count=1000)
    fold_members = model.ensemble_.members[0]
    assert [member.estimator.n_features_in_ for member in fold_members] == [40] * 5
    auroc = float(capsys.readouterr().out.split()[-1])
    assert auroc > 0.6  # on 200 rows, the networks score from 0.63 to 0.75, depending on the seed
