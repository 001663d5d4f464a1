"""Writes the tables of docs/configuration.md from the settings: python -m tests.support.settings_page"""

import json
from pathlib import Path

from pydantic import ByteSize

from iris_mpc.cluster.retention import RetentionSettings
from iris_mpc.cluster.statistics import StatisticsSettings
from iris_mpc.config.reload import is_live
from iris_mpc.config.settings import Settings
from iris_mpc.config.tables import ClientSettings
from iris_mpc.iris.settings import Section

PAGE = Path(__file__).parents[2] / "docs" / "configuration.md"
MARK = "<!-- The rest is generated: python -m tests.support.settings_page -->\n"


def default(field):
    if field.is_required():
        return ""
    if field.default is None:
        return "unset"
    value = field.default.human_readable() if isinstance(field.default, ByteSize) else field.default
    return f"`{json.dumps(value, default=str)}`"


def table(title, model, prefix=""):
    rows = [
        f"| `{name}` | {default(field)} | {'reload' if is_live(prefix + name) else 'restart'} | {field.description} |"
        for name, field in model.model_fields.items()
        if not isinstance(field.default, Section | dict)
    ]
    return "\n".join([f"\n## {title}\n", "| Setting | Default | Change by | Meaning |", "|---|---|---|---|", *rows, ""])


def page():
    tables = [table("Top-level settings", Settings)]
    for name, field in Settings.model_fields.items():
        if isinstance(field.default, Section):
            tables.append(table(f"`[{name}]`", type(field.default), f"{name}."))
    tables.append(table("`[clients.NAME]`", ClientSettings, "clients."))
    tables.append(table("`[retention]`, in the cluster file", RetentionSettings, "retention."))
    tables.append(table("`[statistics]`, in the cluster file", StatisticsSettings, "statistics."))
    return PAGE.read_text().partition(MARK)[0] + MARK + "".join(tables)


if __name__ == "__main__":
    PAGE.write_text(page())
