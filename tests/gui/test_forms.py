import pytest

from tomoloop.gui.forms import Form
from tomoloop.settings import DenoiserSettings, TrainSettings
from tomoloop.settings.images import NucleiSettings
from tomoloop.settings.neurons import NeuronSettings


@pytest.mark.parametrize("model", [TrainSettings, DenoiserSettings, NucleiSettings, NeuronSettings])
def test_settings_survive_a_form(model, random_settings, qtbot):
    names = [name for name in model.model_fields if name not in model.movable]
    qtbot.addWidget(form := Form(model, names))
    for seed in range(12):
        settings = random_settings(model, seed)
        form.set_values({name: getattr(settings, name) for name in settings.changed(*names)})
        inputs = {name: getattr(settings, name) for name in model.movable}
        assert dict(model.parse(form.values() | inputs)) == dict(settings)
