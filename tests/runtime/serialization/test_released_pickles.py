"""Pickles that release 2ecb020 wrote. They are never written again: the code has to go on reading them.

`names.json` has each public function and class in protocol 0, which is text. `objects.json` has each sample in base64,
which `python -m pickletools` shows once it is decoded, beside what using the sample gave in that release.
"""

import base64
import json
import pickle
from pathlib import Path

import pytest
from support.stored_samples import public_object, samples, use

FROZEN = Path(__file__).with_name("version_1")
NAMES = json.loads((FROZEN / "names.json").read_bytes())
OBJECTS = json.loads((FROZEN / "objects.json").read_bytes())


def as_json(value):
    return json.loads(json.dumps(value))


def test_functions_and_classes_load_as_the_public_ones():
    assert [path for path, text in NAMES.items() if pickle.loads(text.encode()) is not public_object(path)] == []


@pytest.mark.parametrize("name", OBJECTS)
def test_an_object_loads_and_works(name, sim_device):
    loaded = pickle.loads(base64.b64decode(OBJECTS[name]["pickle"]))
    assert as_json(use(name, loaded)) == OBJECTS[name]["gives"]


def test_each_kind_of_object_still_pickles(sim_device):
    made = samples()
    assert made.keys() == OBJECTS.keys()
    for name, sample in made.items():
        assert use(name, pickle.loads(pickle.dumps(sample))) == use(name, sample), name
