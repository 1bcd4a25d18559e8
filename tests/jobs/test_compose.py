import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wavescale import UserError
from wavescale.jobs.config.compose import as_dict, compose
from wavescale.jobs.config.keys import presets
from wavescale.jobs.config.schemas import PrecomputeConfig, PredictConfig, TrainCommandConfig
from wavescale.models.config import MODELS


def train_config(*words, **values):
    return compose(TrainCommandConfig, ["data=cora", "run=r", *words], values)


def test_words_and_keywords_give_the_same_typed_config():
    typed = train_config("model=gsan", "model.paths=[[1],[2,3]]", "train.lr=1e-3", "+seed=4")
    called = train_config(
        model={"name": "gsan", "paths": [[1], [2, 3]]}, train={"lr": 0.001}, seed=4
    )
    assert typed == called
    assert (typed.model.paths, typed.train.lr, typed.seed) == ([[1], [2, 3]], 0.001, 4)


@pytest.mark.parametrize("path", ["a,b=c", "~/größe [1]", "${HOME}", r"c:\${x}", "007", "true"])
def test_paths_stay_as_typed(path):
    assert train_config(f"run={path}").run == path
    assert train_config(run=path).run == path


def test_ids_keep_their_leading_zeros():
    config = compose(PredictConfig, ["run=r", "out=o.csv", "ids=[007,1e3,'a,b',größe]"])
    assert config.ids == ["007", "1e3", "a,b", "größe"]


def test_a_saved_config_gives_the_same_config_and_typed_keys_win(tmp_path):
    config = train_config("model=gsan", "model.heads=3", "bank.scales=4", "data.root=x")
    (tmp_path / "c.json").write_text(json.dumps(as_dict(config)))
    assert compose(TrainCommandConfig, [f"config={tmp_path}/c.json"]) == config
    changed = compose(TrainCommandConfig, ["data=synthetic", "seed=2", f"config={tmp_path}/c.json"])
    assert (changed.data.name, changed.seed, changed.model.heads) == ("synthetic", 2, 3)


def test_a_split_is_chosen_without_a_source():
    config = compose(TrainCommandConfig, ["store=s", "run=r", "data.split=3"])
    assert (config.split, config.has_source) == (3, False)


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("train.epoch=3", "Did you mean train.epochs"),
        ("lr=3", "Did you mean train.lr"),
        ("+typo=1", "Unknown key typo"),
        ("data.shape=arxiv", "for data=cora"),
        ("model=transformer", "gsan"),
        ("workers=two", "workers=two"),
        ("workers=0", "at least 1"),
        ("seed=1,2", "several values"),
        ("memory=4", "unit"),
        ("epochs", "key=value"),
        ("config=absent.yaml", "absent.yaml"),
        ("preset=../x", "no preset"),
    ],
)
def test_mistakes_are_named(word, message):
    with pytest.raises(UserError, match=message):
        train_config(word)


def test_a_command_refuses_another_commands_keys():
    with pytest.raises(UserError, match="Unknown key model"):
        compose(PrecomputeConfig, ["data=cora", "store=s", "model=gsan"])


@pytest.mark.parametrize("model", MODELS)
def test_every_model_and_preset_composes(model):
    for preset in [None, *presets(model)]:
        values = {"model": model, "preset": preset, "data": "cora", "run": "r"}
        assert compose(TrainCommandConfig, [], values).model.name == model


@settings(max_examples=150)
@given(
    st.sampled_from(["seed", "run", "train.lr", "model.low", "overwrite", "data.feature_columns"]),
    st.text("[]{}(),:=$'\"\\ ?*-.01aé", max_size=8),
)
def test_any_text_composes_or_is_a_user_error(key, text):
    with suppress(UserError):
        config = train_config("data=tables", "model=gsan", f"{key}={text}")
        assert json.loads(json.dumps(as_dict(config)))["model"]["name"] == "gsan"


def test_a_store_alone_takes_no_task_but_link():
    words = ["store=s", "run=r"]
    assert compose(TrainCommandConfig, [*words, "data.task=link"]).model.name == "ranker"
    with pytest.raises(UserError, match=r"data\.task needs a source"):
        compose(TrainCommandConfig, [*words, "data.task=regression"])
