import numpy as np
import pytest

from iris_mpc import Template
from iris_mpc.errors import TemplateError
from tests.samples import eyes, reference_data

EYE = eyes(1)[0]
FIELDS = EYE.serialize()


@pytest.mark.parametrize("width", [200, 256])
def test_every_form_gives_the_same_template(width):
    rng = np.random.default_rng(0)
    code, mask = rng.integers(0, 2, (2, 16, width, 2, 2))
    template = Template(code, mask, "v0.1")
    assert (template.code == code).all() and (template.mask == mask).all() and template.width == width
    assert template.packed().tobytes() == np.packbits([code, mask]).tobytes()
    wrapped = {"error": None, "iris_template": template.serialize(), "metadata": {"eye_side": "left"}}
    for form in (template, template.serialize(), wrapped, {"iris_template": template}):
        assert Template.coerce(form, "left") == template
    assert Template.from_packed(template.packed(), "v0.1") == template != Template(1 - code, mask, "v0.1")


def test_real_templates_serialise_to_the_same_text():
    for fields in reference_data("open_iris")["templates"].values():
        assert Template.coerce(fields).serialize() == fields


def test_the_known_mirror_pair():
    pair = {name: Template.coerce(fields) for name, fields in reference_data("iris_mpc")["mirror"].items()}
    assert pair["original"].mirrored() == pair["mirrored"]


def test_mirroring_twice_changes_nothing():
    assert EYE.mirrored() != EYE == EYE.mirrored().mirrored()


@pytest.mark.parametrize(
    ("eye", "cause"),
    [
        ("text", "expected an object"),
        ({"iris_codes": FIELDS["iris_codes"]}, "mask_codes is missing"),
        (FIELDS | {"iris_codes": 5}, "iris_codes must be base64"),
        (FIELDS | {"iris_codes": FIELDS["iris_codes"][:-3]}, "iris_codes is not valid base64"),
        (FIELDS | {"mask_codes": "é" * 2136}, "mask_codes is not valid base64"),
        (FIELDS | {"iris_codes": FIELDS["iris_codes"][:400]}, "code has 300 bytes"),
        (FIELDS | {"mask_codes": eyes(1, 256)[0].serialize()["mask_codes"]}, "differ in width"),
        (FIELDS | {"iris_code_version": 1}, "iris_code_version"),
        (FIELDS | {"iris_code_version": "\udcff"}, "iris_code_version"),
        ({"error": {"error_type": "OcclusionError", "message": "shut"}, "iris_template": FIELDS}, "Error: shut"),
        ({"error": None, "iris_template": None}, "capture failed"),
        ({"iris_template": FIELDS, "metadata": {"eye_side": "right"}}, "eye_side is 'right'"),
    ],
)
def test_a_bad_eye_is_refused_with_its_cause(eye, cause):
    with pytest.raises(TemplateError, match=cause):
        Template.coerce(eye, "left")


def test_bad_arrays_are_refused():
    with pytest.raises(TemplateError, match="shape"):
        Template(EYE.code.reshape(200, 16, 2, 2), EYE.mask)
    with pytest.raises(TemplateError, match="other than 0 and 1"):
        Template(EYE.code * 0.5, EYE.mask)


def test_it_cannot_be_changed_and_does_not_print_its_bits():
    EYE.code[:] = False
    assert EYE.code.any()
    with pytest.raises(ValueError, match="read-only"):
        EYE.packed()[:] = 0
    assert repr(EYE) == "Template(width=200, version='v0.1')"
