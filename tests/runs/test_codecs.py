import inspect
import json
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

import pytest
import safetensors.torch
import torch
from torch import nn

import mtrl
from mtrl.core.features import Scaling
from mtrl.runs import archive
from mtrl.runs.checkpoint import KNOWLEDGE, POLICIES
from mtrl.runs.codecs import CODECS, MIGRATIONS, Codec, all_codecs
from tests.fixtures.commands import ROOT, editing

STORED = ROOT / "tests/fixtures/format_1"
PATH = Path("value.safetensors")
SCALING = Scaling(torch.tensor([1.0]), torch.tensor([2.0]))
# Only an agent stores a learner, and it makes no queries. The sources' rows are not kept.
UNSTORED = {"Learner": {"sampler"}, "LinearPrior": {"data"}}


def header(path):
    with safetensors.safe_open(path, "pt") as file:
        return json.loads(file.metadata()["mtrl"])


def rewrite(path, **changes):
    metadata = {"mtrl": json.dumps(header(path) | changes)}
    path.write_bytes(safetensors.torch.save(safetensors.torch.load(path.read_bytes()), metadata))


def load(path):
    return archive.load(path, nn.Identity)


# A layout is stored as the JSON of all its fields.
@pytest.mark.parametrize("kind", sorted(all_codecs().keys() - {"Layout"}))
def test_a_codec_stores_everything_that_its_constructor_takes(kind):
    """A new field with a default would otherwise be lost in silence."""
    codec = all_codecs()[kind]
    stored = {path.split(".")[-1] for path in codec.attributes.values()}
    taken = getattr(codec.build, "model_fields", None) or inspect.signature(codec.build).parameters
    assert stored == set(taken) - UNSTORED.get(kind, set())


def test_the_header_does_not_grow_with_the_number_of_tensors():
    """Safetensors refuses a header of over 100 MB."""
    values = [
        torch.full((n % 3, 2), n, dtype=(torch.int64, torch.float32)[n % 2]) for n in range(5000)
    ]
    archive.save(PATH, values)
    assert int.from_bytes(PATH.read_bytes()[:8], "little") < 1000
    torch.testing.assert_close(load(PATH), values, rtol=0, atol=0)


def test_a_layout_is_stored_whole():
    layout = mtrl.load(ROOT / "tests/fixtures/format_2/doses").layout
    assert layout.legal
    archive.save(PATH, layout)
    assert load(PATH) == layout


def test_renaming_a_class_and_its_attributes_changes_no_byte():
    @dataclass
    class Standardizer:
        scale: torch.Tensor
        centre: torch.Tensor
        ends: None

    archive.save(PATH, SCALING)
    before = PATH.read_bytes()
    codec = Codec(Standardizer, "mean:centre deviation:scale tails:ends")
    with mock.patch.dict(CODECS, Scaling=codec):
        renamed = load(PATH)
        archive.save(PATH, renamed)
    assert (renamed.centre.item(), renamed.scale.item()) == (1.0, 2.0)
    assert PATH.read_bytes() == before


def test_a_migration_is_applied_to_its_own_format_alone():
    def from_variance(old):
        return Scaling(old["mean"], old["deviation"].sqrt())

    archive.save(PATH, SCALING)
    assert header(PATH)["format"] == 3
    with mock.patch.dict(MIGRATIONS, {(1, "Scaling"): from_variance}):
        assert load(PATH).deviation.item() == 2.0
        rewrite(PATH, format=1)
        assert load(PATH).deviation.item() == pytest.approx(2**0.5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": 4}, "has format 4, and this mtrl reads up to 3"),
        ({"format": 0}, "is damaged"),
        ({"format": "2"}, "is damaged"),
        ({"objects": [{"kind": "Popen", "content": {"items": []}}]}, "is damaged.*Popen"),
        ({"objects": [{"kind": "RawInput", "content": {"items": []}}]}, "is damaged.*intercept"),
    ],
    ids=["newer", "older", "text", "unknown kind", "missing field"],
)
def test_what_no_codec_describes_is_refused(changes, message):
    archive.save(PATH, SCALING)
    rewrite(PATH, **changes)
    with pytest.raises(mtrl.InputError, match=message):
        load(PATH)


def test_a_single_number_that_is_a_view_of_a_wider_tensor_is_stored():
    archive.save(PATH, torch.tensor([[1.0, 2.0]])[:, 1])
    assert archive.load(PATH, nn.Identity).tolist() == [2]


def test_a_subclass_is_not_stored_as_its_parent():
    class Clipped(Scaling):
        pass

    with pytest.raises(mtrl.InputError, match="A Clipped cannot be stored"):
        archive.save(PATH, Clipped(SCALING.mean, SCALING.deviation))


def test_knowledge_of_format_1_is_stored_anew_with_the_same_q_values():
    run, observations = mtrl.load(STORED / "linear"), torch.eye(10)
    archive.save(PATH, run.knowledge)
    assert (header(run.folder / KNOWLEDGE)["format"], header(PATH)["format"]) == (1, 3)
    old, new = (each.source_policy(3) for each in (run.knowledge, load(PATH)))
    assert torch.equal(old.q_values(observations, 1), new.q_values(observations, 1))


@pytest.mark.parametrize("stored", [True, False])
@pytest.mark.parametrize("targets", [True, False])
def test_zero_shot_is_the_stored_policy_or_else_the_mean_source_head(stored, targets):
    path = shutil.copytree(STORED / "linear", Path("run")) / POLICIES
    old, observations = mtrl.load("run"), torch.eye(10)
    policies = load(path) if targets else {}
    zero_shot = old.knowledge.zero_shot_policy()
    if stored:
        zero_shot = replace(zero_shot, levels=old.policy(0, "scratch").levels)
        policies["zero_shot"] = [list(zero_shot.levels)]
    archive.save(path, policies)
    if not targets:
        with editing("run/results.json") as results:
            results["rows"] = [row for row in results["rows"] if row["method"] == "zero_shot"]

    run, learned = mtrl.load("run"), old.policy(1) if targets else zero_shot
    for task, method, expected in [
        (0, "zero_shot", zero_shot),
        (7, "zero_shot", zero_shot),
        (1, "learned", learned),
    ]:
        found = run.policy(task, method).q_values(observations, 1)
        assert torch.equal(found, expected.q_values(observations, 1))
