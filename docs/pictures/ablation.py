"""Plot each ablation arm's difference from the pretrained baseline, with its 95% interval.

synclm report ablation/results --center mean --baseline untouched --json > report.json
python docs/pictures/ablation.py report.json docs/pictures/ablation.svg
"""

import json
import sys
from pathlib import Path
from typing import NamedTuple

from synclm_fairseq.plotting.figures import BLUE, GRAY, RED, create_figure, save_figure


class ArmStyle(NamedTuple):
    """An arm's legend `label`, `color` and `marker`, and its `y_offset` within a metric's row."""

    label: str
    color: str
    marker: str
    y_offset: float


ARM_STYLES = {
    "arc": ArmStyle("Arc loss", BLUE, "o", -0.22),
    "paper": ArmStyle("The paper's losses", RED, "s", 0.0),
    "mlm": ArmStyle("MLM alone", GRAY, "D", 0.22),
}
METRIC_LABELS = {
    "uuas": "Structural probe (UUAS)",
    "prefix": "BLiMP prefixes",
    "mcc": "CoLA (MCC)",
    "f05": "Error detection (F0.5)",
    "f1": "Named entities (F1)",
}


def plot_ablation(report_path: Path, plot_path: Path) -> None:
    """Read the output of `synclm report --json` from `report_path`, and plot it to `plot_path`."""
    cells_by_metric = {}
    for task in json.loads(report_path.read_bytes())["tasks"].values():
        cells_by_metric |= task["metrics"]
    row_indices = range(len(METRIC_LABELS))
    with create_figure(6.4, 2.7) as figure:
        axes = figure.subplots()
        axes.axvline(0, color="black", linewidth=0.6)
        for arm, style in ARM_STYLES.items():
            cells = [cells_by_metric[metric][arm] for metric in METRIC_LABELS]
            y_values = [row_index + style.y_offset for row_index in row_indices]
            lower_bounds = [100 * cell["interval"][0] for cell in cells]
            upper_bounds = [100 * cell["interval"][1] for cell in cells]
            differences = [100 * cell["difference"] for cell in cells]
            axes.hlines(y_values, lower_bounds, upper_bounds, style.color)
            axes.plot(
                differences,
                y_values,
                style.marker,
                color=style.color,
                label=style.label,
                markersize=4,
            )
        axes.set_yticks(row_indices, METRIC_LABELS.values())
        axes.invert_yaxis()
        axes.set_xlabel("Points above the pretrained distilroberta-base, with 95% intervals")
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(loc="upper left")
    save_figure(figure, plot_path)


if __name__ == "__main__":
    plot_ablation(*map(Path, sys.argv[1:]))
