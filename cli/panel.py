"""The terminal's view of a run: a bar, the grid with scores and owners, and the nodes."""

from rich import box
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from lipnode.cli import wording
from lipnode.node.status import CellStatus, RunStatus, Status

_COLOURS = (
    "cyan",
    "green",
    "magenta",
    "yellow",
    "blue",
    "bright_cyan",
    "bright_green",
    "bright_magenta",
)
_CELL_WIDTH = 16


class Panel:
    def __init__(self) -> None:
        self._live = Live(console=Console(stderr=True), auto_refresh=False, redirect_stdout=False)
        self._live.start()

    def show(self, status: Status) -> None:
        if self._live.is_started:
            self._live.update(render(status, self._live.console), refresh=True)

    def stop(self) -> None:
        self._live.stop()


def render(status: Status, console: Console) -> RenderableType:
    """Names go in as `Text`, so that none is read as markup."""
    run, nodes = status["run"], sorted(status["nodes"], key=lambda node: (node["name"], node["id"]))
    names = {
        node["id"]: Text(node["name"], _COLOURS[place % len(_COLOURS)])
        for place, node in enumerate(nodes)
    }
    parts: list[RenderableType] = [Text(wording.headline(run) if run else "no run", "bold")]
    if run and run["scorer"]:
        parts += [ProgressBar(1, run["progress"], width=min(60, console.width)), Text()]
        parts.append(_grid(run, names, console.width, console.height - len(nodes) - 6))
        parts.append(Text(f"FID against each cell's own niche, on {run['scorer']}", "dim"))
    parts += [Text.assemble(names[node["id"]], f": {wording.node_line(node)}") for node in nodes]
    return Group(*parts, *(Text(wording.headline(queued), "dim") for queued in status["queue"]))


def _grid(run: RunStatus, names: dict[str, Text], width: int, height: int) -> Table:
    assert run["grid"]
    rows, columns = run["grid"]
    roomy = columns * (_CELL_WIDTH + 3) < width and rows * 4 < height

    def draw(cell: CellStatus) -> Text:
        owner = names.get(cell["owner"] or "", Text("no node", "red"))
        if not roomy:
            return Text(wording.score(cell["score"]), owner.style)
        head = f"niche {cell['niche']}, gen {cell['generation']}"
        return Text.assemble((head, "dim"), f"\nFID {wording.score(cell['score'])}\n", owner)

    table = Table(
        show_header=False,
        show_lines=roomy,
        box=box.ROUNDED if roomy else None,
        padding=(0, 1, 0, roomy),
    )
    for _ in range(columns):
        table.add_column(no_wrap=True, width=_CELL_WIDTH if roomy else None)
    for start in range(0, rows * columns, columns):
        table.add_row(*map(draw, run["cells"][start : start + columns]))
    return table
