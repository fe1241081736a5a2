"""The examples' command line, and their drawing."""

import argparse
from typing import Any

from matplotlib.figure import Figure
from matplotlib.image import imsave


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def picture_options(description: str | None, output: str, **sizes: int) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--output", default=output, help="the picture to write")
    for name, default in sizes.items():
        parser.add_argument(f"--{name}", type=positive, default=default, help=" ")
    return parser.parse_args()


def save_image(path: str, pixels: Any, **colours: Any) -> None:
    imsave(path, pixels, **colours)
    print(f"Wrote {path}")


def save_points(path: str, points: Any, shades: Any, bounds: tuple[float, float, float, float], size: float) -> None:
    figure = Figure((7, 7), facecolor="black")
    axes = figure.add_axes((0, 0, 1, 1), xlim=bounds[:2], ylim=bounds[2:])
    axes.set_axis_off()
    axes.scatter(points[:, 0], points[:, 1], size, shades, cmap="cool", linewidths=0)
    figure.savefig(path)
    print(f"Wrote {path}")
