"""Creating and saving figures in one style, without pyplot. Text stays selectable in the files."""

import io
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from synclm_fairseq.console import log_message
from synclm_fairseq.errors import InputError
from synclm_fairseq.files import lock_file, write_atomically
from synclm_fairseq.options import PathLike

PLOT_SUFFIXES = (".png", ".svg", ".pdf")

# Okabe and Ito's palette, which color-blind readers can distinguish.
BLUE = "#0072B2"
RED = "#D55E00"
GRAY = "#555555"
LINE_COLORS = (BLUE, RED, "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
# Circles the point that the validation set selected.
SELECTION_MARKER_STYLE: dict[str, Any] = {
    "marker": "o",
    "markersize": 9,
    "markerfacecolor": "none",
    "linestyle": "none",
}

_FILE_DPI = 200
_NOTEBOOK_DPI = 110
_RC_PARAMS: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",
    "pdf.fonttype": 42,  # Publishers reject the default, Type 3.
    "figure.constrained_layout.w_pad": 0.08,
    "figure.constrained_layout.h_pad": 0.07,
    "font.size": 9,
    "axes.titlesize": 10,
}


class _StyledFigure(Figure):
    """A figure that keeps its style when a caller saves it, and that a notebook can display."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        """Run `Figure.savefig` with the font settings, which matplotlib reads only at this time."""
        with matplotlib.rc_context(_RC_PARAMS):
            super().savefig(*arguments, **{"bbox_inches": "tight", **options})

    def _repr_png_(self) -> bytes:
        """Render for IPython, which displays a plain `Figure` only after pyplot is imported."""
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=_NOTEBOOK_DPI)
        return buffer.getvalue()


@contextmanager
def create_figure(width: float, height: float) -> Iterator[Figure]:
    """Yield a figure of `width` by `height` inches. The style applies within the `with` block."""
    with matplotlib.rc_context(_RC_PARAMS):
        yield _StyledFigure((width, height), layout="compressed")


def style_line_axes(axes: Axes) -> None:
    """Give `axes` the frame, grid and integer x ticks of a plot over layers or updates."""
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="0.92")
    axes.set_axisbelow(True)
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)


def save_figure(figure: Figure, path: PathLike) -> None:
    """Write `figure` to `path` atomically, in the format that its suffix names."""
    file_format = Path(path).suffix[1:].lower()
    with warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("always")
        with write_atomically(Path(path)) as temporary_path:
            figure.savefig(temporary_path, format=file_format, dpi=_FILE_DPI)
    # An SVG's text is rendered with the viewer's fonts, so there a missing glyph does no harm.
    if file_format != "svg" and any("Glyph" in str(warning.message) for warning in caught_warnings):
        log_message(
            "The font lacks some characters. Plot to an SVG, or set font.family in a matplotlibrc."
        )
    log_message(f"Saved the plot to {path}")


@contextmanager
def lock_plot_paths(*plot_paths: PathLike | None, overwrite: bool) -> Iterator[None]:
    """Validate and lock each of `plot_paths` that is not empty, for a `with` block.

    Raises:
        InputError: If a path is no PNG, SVG or PDF name, exists without `overwrite`, is given
            twice, or is locked.
    """
    paths = [Path(path) for path in plot_paths if path]
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError(f"{paths[-1]} is given for two plots. Give each its own file.")
    with ExitStack() as locks:
        for path in paths:
            if path.suffix.lower() not in PLOT_SUFFIXES or path.is_dir():
                raise InputError(
                    f"{path}: a plot's file name must end in {', '.join(PLOT_SUFFIXES)}."
                )
            locks.enter_context(lock_file(path))
            if path.exists() and not overwrite:
                raise InputError(
                    f"{path} already exists. Choose another name, or pass --overwrite."
                )
        yield
