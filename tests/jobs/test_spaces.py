import pytest
from optuna.distributions import FloatDistribution, IntDistribution

import wavescale
from wavescale.common.errors import UserError
from wavescale.jobs.config import search_spaces
from wavescale.jobs.config.compose import compose
from wavescale.jobs.config.schemas import TrainCommandConfig, TuneConfig
from wavescale.models.config import MODELS


def values_of(text):
    drawn = search_spaces.extremes(search_spaces.parse_range("key", text))
    return [search_spaces.decoded({"key": value})["key"] for value in drawn]


@pytest.mark.parametrize("model", MODELS)
def test_every_model_accepts_the_ends_of_its_own_ranges(model):
    ranges = {
        key: values_of(text) for key, text in search_spaces.default_ranges(model, True).items()
    }
    for index in range(max(map(len, ranges.values()))):
        chosen = {key: values[index % len(values)] for key, values in ranges.items()}
        config = compose(TrainCommandConfig, [f"model={model}", "data=cora", "run=r"], chosen)
        assert config.train.lr == chosen["train.lr"]
    assert "model.alpha" not in search_spaces.default_ranges(model, False)


def test_ranges_are_read_as_hydra_reads_them():
    assert search_spaces.parse_range("k", "log(1e-3,1)") == FloatDistribution(1e-3, 1, log=True)
    assert search_spaces.parse_range("k", "interval(0,1)") == FloatDistribution(0, 1)
    assert search_spaces.parse_range("k", "range(2,9,3)") == IntDistribution(2, 8, step=3)
    assert values_of("choice([1],[1,2])") == [[1], [1, 2]]
    assert values_of("true,null,'cosine'") == [True, None, "cosine"]
    assert values_of("64") == [64]


def test_ranges_may_come_from_a_file(tmp_path):
    (tmp_path / "c.yaml").write_text("search: {train: {lr: 'log(0.1,1)'}, recipe.labels: false}")
    words = ["data=cora", "run=r", f"config={tmp_path / 'c.yaml'}", "search.model.dropout=0,0.5"]
    assert compose(TuneConfig, words).search == {
        "train.lr": "log(0.1,1)",
        "recipe.labels": "false",
        "model.dropout": "0,0.5",
    }


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("search.train.lr=log(0,1)", "is not a range"),
        ("search.train.lr=uniform(0,1)", "is not a range"),
        ("search.train.lr=interval(1,0.1)", "is not a range"),
        ("search.train.rl=0.1,0.2", "Did you mean train.lr"),
        ("search.model.dropout=interval(0,1)", "below 1"),
        ("search.model.heads=interval(1,8)", "model.heads"),
        ("search.bank.scales=3,4", "share one store"),
        ("search.model=gsan,sign", "one kind of model"),
        ("trials=0", "at least 1"),
    ],
)
def test_a_bad_range_is_refused_before_any_work(tmp_path, word, message):
    with pytest.raises(UserError, match=message):
        wavescale.tune("data=synthetic", "model=gsan", word, run=tmp_path)
    assert not list(tmp_path.iterdir())
