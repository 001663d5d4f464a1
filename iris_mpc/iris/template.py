"""One eye's code and mask, and open-iris's way of writing them down."""

import base64
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from iris_mpc.errors import TemplateError
from iris_mpc.iris.settings import WIDTHS

ROWS = 16
COLUMN_BYTES = 8  # 16 rows x 2 wavelets x (real, imaginary)
SIDES = ("left", "right")
MAX_VERSION_LEN = 32
_WIDTH_NAMES = " or ".join(map(str, WIDTHS))


class Template:
    """An immutable eye. `code` and `mask` are bool (16, width, 2, 2): row, column, wavelet, real or imaginary."""

    def __init__(self, code: ArrayLike, mask: ArrayLike, version: str | None = None) -> None:
        self._fill(_pack("code", code), _pack("mask", mask), version)

    @classmethod
    def from_packed(cls, packed: NDArray[np.uint8], version: str | None = None) -> Self:
        """The inverse of `packed`."""
        template = cls.__new__(cls)
        template._fill(packed[0], packed[1], version)
        return template

    def _fill(self, code: NDArray[np.uint8], mask: NDArray[np.uint8], version: object) -> None:
        for name, bits in (("code", code), ("mask", mask)):
            if bits.size / COLUMN_BYTES not in WIDTHS:
                sizes = " or ".join(str(COLUMN_BYTES * width) for width in WIDTHS)
                raise TemplateError(f"the {name} has {bits.size} bytes, not {sizes} (a width of {_WIDTH_NAMES})")
        if code.size != mask.size:
            raise TemplateError("the code and the mask differ in width")
        if not (
            version is None or (isinstance(version, str) and len(version) <= MAX_VERSION_LEN and version.isprintable())
        ):
            raise TemplateError(f"iris_code_version must be text of at most {MAX_VERSION_LEN} characters")
        self._packed = np.stack([code, mask])
        self._packed.flags.writeable = False
        self.version = version

    @classmethod
    def coerce(cls, eye: object, side: str | None = None) -> "Template":
        """Takes a Template, an open-iris IrisTemplate, its serialised dict, or its pipeline's output around either.

        A failed capture is a TemplateError, and so is one whose `eye_side` is not `side`.
        """
        if isinstance(eye, Mapping) and ("iris_template" in eye or eye.get("error")):
            eye = _unwrap(eye, side)
        if isinstance(eye, Template):
            return eye
        if hasattr(eye, "serialize"):
            eye = eye.serialize()
        if not isinstance(eye, Mapping):
            raise TemplateError(f"expected an object with iris_codes and mask_codes, got {type(eye).__name__}")
        template = cls.__new__(cls)
        template._fill(_decode(eye, "iris_codes"), _decode(eye, "mask_codes"), eye.get("iris_code_version"))
        return template

    @property
    def width(self) -> int:
        return int(self._packed.shape[1]) // COLUMN_BYTES

    @property
    def code(self) -> NDArray[np.bool_]:
        return self._unpack(0)

    @property
    def mask(self) -> NDArray[np.bool_]:
        return self._unpack(1)

    def _unpack(self, index: int) -> NDArray[np.bool_]:
        return np.unpackbits(self._packed[index]).view(np.bool_).reshape(ROWS, self.width, 2, 2)

    def packed(self) -> NDArray[np.uint8]:
        """uint8 [2 (code, mask), 8 x width], read-only, packed as open-iris does."""
        return self._packed

    @cached_property
    def columns(self) -> NDArray[np.uint64]:
        """uint64 [2 (code, mask), width]: each column's 64 bits in one word, so that a shift moves whole words."""
        rows = self._packed.reshape(2, ROWS // 2, 2, -1)  # each byte holds two columns of one row
        upper, lower = rows[:, :, 0], rows[:, :, 1]
        columns = np.stack([upper & 0xF0 | lower >> 4, upper << 4 | lower & 0x0F], -1).reshape(2, COLUMN_BYTES, -1)
        return np.ascontiguousarray(columns.swapaxes(1, 2)).view(np.uint64)[..., 0]

    def serialize(self) -> dict[str, str]:
        """What open-iris's `IrisTemplate.serialize()` returns."""
        code, mask = (base64.b64encode(bits.tobytes()).decode() for bits in self._packed)
        version = {} if self.version is None else {"iris_code_version": self.version}
        return {"iris_codes": code, "mask_codes": mask, **version}

    def mirrored(self) -> "Template":
        """The template that a mirror image of this eye would give."""
        source = (self.width // 2 - 1 - np.arange(self.width)) % self.width
        code = self.code.take(source, axis=1)
        code[..., 1] ^= True
        return Template(code, self.mask.take(source, axis=1), self.version)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Template):
            return NotImplemented
        return self.version == other.version and np.array_equal(self._packed, other._packed)

    def __hash__(self) -> int:
        return hash(self._packed.tobytes())

    def __repr__(self) -> str:
        return f"Template(width={self.width}, version={self.version!r})"


def _pack(name: str, array: ArrayLike) -> NDArray[np.uint8]:
    bits = np.asarray(array)
    if bits.shape not in [(ROWS, width, 2, 2) for width in WIDTHS]:
        raise TemplateError(f"the {name} has shape {bits.shape}, not (16, {_WIDTH_NAMES}, 2, 2)")
    if bits.dtype != np.bool_ and not ((bits == 0) | (bits == 1)).all():
        raise TemplateError(f"the {name} holds values other than 0 and 1")
    return np.packbits(bits.astype(np.bool_, copy=False))


def _decode(eye: Mapping[str, object], key: str) -> NDArray[np.uint8]:
    text = eye.get(key)
    if not isinstance(text, str | bytes):
        raise TemplateError(f"{key} is missing" if text is None else f"{key} must be base64 text")
    try:
        return np.frombuffer(base64.b64decode(text, validate=True), np.uint8)
    except ValueError as error:
        raise TemplateError(f"{key} is not valid base64 ({error})") from None


def _unwrap(output: Mapping[str, Any], side: str | None) -> object:
    """The template inside the output of open-iris's pipeline."""
    if failure := output.get("error"):
        if isinstance(failure, Mapping):
            failure = ": ".join(str(failure[key]) for key in ("error_type", "message") if key in failure)
        raise TemplateError(f"the capture failed ({str(failure)[:200]})")
    if output["iris_template"] is None:
        raise TemplateError("the capture failed (iris_template is null)")
    metadata = output.get("metadata")
    captured = metadata.get("eye_side") if isinstance(metadata, Mapping) else None
    if side and captured and str(captured).lower() != side:
        raise TemplateError(f"the capture's eye_side is {str(captured)[:20]!r}")
    return output["iris_template"]
