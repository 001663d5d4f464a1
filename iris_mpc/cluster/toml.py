"""Settings as TOML: reading a file with errors that name the line or the key, and writing one with its comments."""

import tomllib
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from iris_mpc.errors import ConfigError
from iris_mpc.iris.settings import Section

S = TypeVar("S", bound=Section)

MAX_TOML_BYTES = 1 << 20


def read_toml(path: Path | str) -> dict[str, Any]:
    try:
        with Path(path).open("rb") as file:
            data = file.read(MAX_TOML_BYTES + 1)
        if len(data) > MAX_TOML_BYTES:
            raise ConfigError(f"{path}: is larger than {MAX_TOML_BYTES} bytes")
        return tomllib.loads(data.decode("utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise ConfigError(f"{path}: is not UTF-8 text (at line {line})") from None
    except ValueError as error:
        raise ConfigError(f"{path}: {error}") from None
    except RecursionError:
        raise ConfigError(f"{path}: is nested too deeply") from None


def validate(model: type[S], data: dict[str, Any], source: str) -> S:
    """The data as that model, or a ConfigError that names `source` and the first wrong key."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(str(part) if str(part).isprintable() else repr(part) for part in first["loc"])
        cause = "is not a known key" if first["type"] == "extra_forbidden" else first["msg"]
        raise ConfigError(": ".join(filter(None, (source, key, cause.removeprefix("Value error, "))))) from None


def described_keys(section: Section) -> str:
    """The keys that the section was given and that have a description, each under that description as a comment.

    Defaults stay out, since a client of an older release refuses a cluster file with keys that it does not know.
    """
    import tomlkit  # here, because clients only read, and it would slow their start

    document = tomlkit.document()
    for key, value in section:
        if (description := type(section).model_fields[key].description) and key in section.model_fields_set:
            if key == "certificates":
                value = [tomlkit.string(f"\n{pem}", multiline=True) for pem in value]
            document.add(tomlkit.comment(description)).add(key, value)
    return tomlkit.dumps(document)
