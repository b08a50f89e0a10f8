"""Results as people read them."""

import json
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, TextIO

from ..progress import printable, say


def table(rows: Sequence[Sequence[str]]) -> str:
    """Aligned columns. No cell is ever cut to fit the terminal."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def listing(found: dict[str, list[dict[str, Any]]]) -> str:
    sections = [
        f"{kind.capitalize()}\n" + table([(item["name"], item["plugin"], item["summary"]) for item in found[kind]])
        for kind in ("environments", "rewards", "methods")
    ]
    if available := [(plugin["name"], plugin["summary"]) for plugin in found["available"]]:
        sections.append("Available: rlhub install NAME\n" + table(available))
    return "\n\n".join(sections)


def warn_about_plugins(found: dict[str, list[dict[str, Any]]]) -> None:
    for broken in found["broken"]:
        say(f"warning: the plugin {broken['plugin']} is broken and was left out: {broken['error']}")
    claims = defaultdict(list)
    for kind in ("environments", "rewards", "methods"):
        for item in found[kind]:
            claims[kind, item["name"]].append(item["plugin"])
    for (kind, name), plugins in claims.items():
        if len(plugins) > 1:
            say(f"error: the {kind[:-1]} {name!r} is claimed by both {' and '.join(plugins)}; uninstall one")


def description(found: dict[str, Any]) -> str:
    sections = [f"{found['name']}: {found['kind']} from {found['plugin']}", found["about"]]
    options = [
        (option["name"], json.dumps(option["default"]) if "default" in option else "required", option["help"])
        for option in found["options"]
    ]
    if options:
        sections.append("Options\n" + table(options))
    sections += [f"{key.capitalize()}: {', '.join(found[key])}" for key in ("columns", "recipes") if found.get(key)]
    if sample := found.get("sample"):
        said = "\n".join(f"{message['role']}: {message['content']}" for message in sample["messages"])
        lines = [*said.split("\n"), f"hidden data: {json.dumps(sample['data'], default=str)}"]
        body = textwrap.indent("\n".join(map(printable, lines)), "  ")
        sections.append(f"Sample task {printable(sample['id'])}\n{body}")
    if note := found.get("note"):
        sections.append(f"No sample task: {note}")
    return "\n\n".join(sections)


def summary(run: dict[str, Any], file: TextIO, as_json: bool) -> None:
    if as_json:
        print(json.dumps(run, indent=2), file=file)
        return
    for name, result in run["results"].items():
        columns = {label: figures for label, figures in result.items() if label != "baselines"}
        tasks = max(figures["tasks"] for figures in columns.values())
        columns |= {f"baseline: {label}": figures for label, figures in result["baselines"].items()}
        cells = [_cells(figures) for figures in columns.values()]
        labels = dict.fromkeys(label for column in cells for label in column)
        rows = [["", *columns], *([label, *(column.get(label, "-") for column in cells)] for label in labels)]
        print(f"{printable(name)}: {tasks} tasks, 95% intervals in brackets\n{table(rows)}\n", file=file)
    print(f"Run folder: {run['folder']}", file=file)


def _cells(figures: dict[str, Any]) -> dict[str, str]:
    def with_interval(name: str, style: str) -> str:
        interval = figures[f"{name}_interval"]
        return f"{figures[name]:{style}}" + (f" [{interval[0]:{style}}, {interval[1]:{style}}]" if interval else "")

    cells = {}
    for name, value in figures["measures"].items():
        cells[name.replace("_", " ")] = f"{value:.1%}" if name.endswith(("rate", "accuracy")) else f"{value:.4g}"
    if figures["mean"] is not None:
        cells["mean reward"] = with_interval("mean", ".3f")
        cells[f"invalid (counts as {figures['invalid_value']:g})"] = f"{figures['invalid_share']:.1%}"
    if figures["success"] is not None:
        cells["success (pass@1)"] = with_interval("success", ".1%")
    cells |= {f"pass@{k}": f"{value:.1%}" for k, value in figures["pass_at_k"].items() if k != "1"}
    cells |= {f"part: {name}": f"{value:.3f}" for name, value in figures["parts"].items()}
    counts = {"failed": "failed scores", "cut": "replies cut at the limit", "too_long": "prompts too long"}
    return cells | {label: str(figures[name]) for name, label in counts.items() if figures[name]}
