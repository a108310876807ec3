"""The benchmark's tables, in Markdown, and its chart."""

import dataclasses
from pathlib import Path

import work

NAMES = {
    "ours": "tfext",
    "first": "tfext, first epoch",
    "dataio": "dataio-rs",
    "stock": "tf.data",
    "plain_tfds": "tfds.load",
    "dali": "DALI",
    "ffcv": "FFCV",
    "ffcv_jpeg": f"FFCV, JPEGs at {work.FFCV_LONG_SIDE}",
    "ffcv_raw": f"FFCV, raw pixels at {work.FFCV_LONG_SIDE}",
    "mindspore": "MindSpore",
    "deeplab2": "DeepLab2",
    "vit_jax": "vit_jax",
    "torchvision": "torchvision",
    "albumentations": "Albumentations",
    "grain": "Grain",
    "big_vision": "big_vision",
    "timm": "timm",
    "transformers": "transformers",
    "torchcodec": "TorchCodec",
    "ultralytics": "Ultralytics",
    "webdataset": "webdataset",
}
DETAILS_HEAD = "| Work | Contender | Examples/s | Range | CPU ms |\n|---|---|--:|--:|--:|"


@dataclasses.dataclass(frozen=True)
class Result:
    speed: float = 0
    slowest: float = 0
    fastest: float = 0
    cpu_ms: float = 0
    problem: str | None = None


Results = dict[str, dict[str, Result]]


def details(key: str, results: dict[str, Result]) -> str:
    def cells(r: Result) -> str:
        if r.problem:
            return f"not timed: {r.problem} | |"
        spread = f"{_figure(r.slowest)}-{_figure(r.fastest)}"
        return f"{_figure(r.speed)} | {spread} | {_figure(r.cpu_ms)}"

    titles = [work.ROWS[key].title, *[""] * len(results)]
    return "\n".join(
        f"| {t} | {NAMES[name]} | {cells(r)} |" for t, (name, r) in zip(titles, results.items())
    )


def summary(results: Results) -> str:
    lines = [
        "| Work | Fastest peer | First epoch: speed | CPU time | Later epochs: speed | CPU time |",
        "|---|---|--:|--:|--:|--:|",
    ]
    for key, (peer, *speeds) in _ratios(results).items():
        row = work.ROWS[key]
        least = min(filter(None, (results[key][name].cpu_ms for name in row.peers)))
        cpus = (least / results[key][name].cpu_ms for name in (row.ours[-1], "ours"))
        cells = " | ".join(f"{ratio:.1f}x" for pair in zip(speeds, cpus) for ratio in pair)
        lines.append(f"| {row.title} | {NAMES[peer]} | {cells} |")
    return "\n".join(lines)


def tabulate_sizes(files: work.Files) -> str:
    """Lists what Flowers102 takes on disk, in each form that the rows have written."""
    forms = {
        "tfext, the original JPEGs": files.records("flowers"),
        "tfext, stored pixels": files.stored,
        "FFCV, the original JPEGs": files.beton("ffcv"),
        NAMES["ffcv_jpeg"]: files.beton("ffcv_jpeg"),
        NAMES["ffcv_raw"]: files.beton("ffcv_raw"),
    }
    lines = ["| Flowers102's training photos | On disk |", "|---|--:|"]
    for title, path in forms.items():
        if path.exists():
            lines.append(f"| {title} | {_count_bytes(path) / 2**20:,.0f} MB |")
    return "\n".join(lines)


def draw_chart(results: Results, path: str) -> None:
    from matplotlib.figure import Figure

    # A row that saves work is not the same work as its peer's.
    ratios = {key: each for key, each in _ratios(results).items() if not work.ROWS[key].saves_work}
    titles, (peers, first, later) = [work.ROWS[key].title for key in ratios], zip(*ratios.values())
    lengths = first + later
    figure = Figure((8.5, 0.3 * len(ratios) + 0.9), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(titles, list(map(max, first, later)), color="#9cc7e4", label="Later epochs")
    axes.barh(titles, first, color="#2a7ab0", label="First epoch")
    shown = (dict.fromkeys(f"{ratio:.1f}x" for ratio in pair) for pair in zip(first, later))
    axes.bar_label(bars, [f"{', '.join(s)} {NAMES[p]}" for s, p in zip(shown, peers)], padding=3)
    axes.legend(loc="upper right", reverse=True, frameon=False)
    axes.set(
        xlabel="tfext's examples a second, over the fastest peer's (log scale)",
        xscale="log",
        xlim=(min(1, 0.9 * min(lengths)), 2.5 * max(lengths)),
        ymargin=0.02,
    )
    axes.set_xticks(ticks := [1, 2, 3, 5, 10, 20], [f"{tick}x" for tick in ticks])
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)


def _count_bytes(path: Path) -> int:
    if path.is_dir():
        return sum(map(_count_bytes, path.iterdir()))
    return path.stat().st_size


def _figure(value: float) -> str:
    """Three digits at least."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def _ratios(results: Results) -> dict[str, tuple[str, float, float]]:
    """For each row that a peer ran: the fastest, and tfext's first and later speeds over its."""
    ratios = {}
    for key, row in results.items():
        speed, peer = max((row[name].speed, name) for name in work.ROWS[key].peers)
        first, later = row[work.ROWS[key].ours[-1]].speed, row["ours"].speed
        if speed and first and later:
            ratios[key] = peer, first / speed, later / speed
    return ratios
