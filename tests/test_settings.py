import pytest

from tomoloop import TomoloopError
from tomoloop.io.documents import read_settings, write_settings
from tomoloop.settings import EvaluateSettings, ExtractSettings, SegmentSettings, TrainSettings


def test_text_is_parsed_as_users_type_it():
    typed = {
        "size": "64X96×96",
        "classes": ["1=membrane, 3-4=actin", "9=actin"],
        "flavour": ["even=a", "b", "odd=c"],
    }
    settings = ExtractSettings.parse({"output": "set", **typed})
    assert settings.size == (64, 96, 96)
    assert settings.classes == {1: "membrane", 3: "actin", 4: "actin", 9: "actin"}
    assert settings.features == ["membrane", "actin"]
    assert settings.flavour == {"even": ["a", "b"], "odd": ["c"]}


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"title": "../up"}, "--title ../up: names become file names"),
        ({"title": "a", "size": "64x96"}, "ZxYxX"),
        ({"title": "a", "epochs": 1, "minutes": 1}, "not both"),
        ({"title": "a", "minutes": "nan"}, "--minutes"),
        ({"title": "a", "bce": 0, "dice": 0}, "cannot both be 0"),
        ({"title": "a", "epoch": 3}, "--epoch is not a setting"),
        ({}, "--title is required"),
    ],
)
def test_mistakes_name_the_flag(values, message):
    with pytest.raises(TomoloopError, match=message):
        TrainSettings.parse(values)


@pytest.mark.parametrize("classes", ["1=a/b", "1=a__b", "1=a,1=b", "one=a", "1=a,2=A"])
def test_unusable_classes_are_refused(classes):
    with pytest.raises(TomoloopError):
        ExtractSettings.parse({"output": "set", "classes": classes})


def test_settings_survive_toml(tmp_path):
    settings = TrainSettings.parse(
        {"title": "é 1", "data": ["a b"], "size": "8x16x16", "lr_start": 1e-4}
    )
    write_settings(tmp_path / "s.toml", settings)
    assert TrainSettings.parse(read_settings(tmp_path / "s.toml")) == settings


def test_a_given_budget_replaces_a_saved_one_of_the_other_kind():
    settings = TrainSettings.parse({"epochs": 3}, saved={"title": "a", "minutes": 2})
    assert (settings.epochs, settings.minutes) == (3, None)


def test_settings_from_a_newer_release_are_refused(tmp_path):
    (tmp_path / "s.toml").write_text("format_version = 2")
    with pytest.raises(TomoloopError, match="Upgrade tomoloop"):
        read_settings(tmp_path / "s.toml")


@pytest.mark.parametrize(
    "model", [ExtractSettings, TrainSettings, SegmentSettings, EvaluateSettings]
)
def test_every_setting_has_help(model):
    assert all(field.description for field in model.model_fields.values())
