"""Who may enter a cell's tournament: everyone, as in the papers, or only clear improvements."""

from lipnode.node.cell.neighbourhood import Neighbourhood
from lipnode.node.cell.resources import RunResources
from lipnode.node.cell.state import Cell
from lipnode.node.scoring.profile import Profile

# A neighbour's FID must be below this part of a cell's own to challenge it: scores are noisy, and a
# swap costs the cell its average.
_CLEARLY_BETTER = 0.7


class OpenTournament:
    """The papers' selection, in which the whole neighbourhood competes."""

    def entrants(self, hood: Neighbourhood) -> list[int]:
        """Places in the neighbourhood's populations."""
        return list(range(1 + len(hood.neighbours)))


class ScreenedTournament(OpenTournament):
    """Admits a neighbour only by its FID on the cell's own niche.

    A discriminator from another niche is no fair judge, so fitness alone would often swap a good
    cell for a stranger.
    """

    def __init__(self, resources: RunResources) -> None:
        self._resources = resources

    def entrants(self, hood: Neighbourhood) -> list[int]:
        resources, cell = self._resources, hood.cell
        kin: dict[int, Profile] = {}
        strangers: dict[int, Profile] = {}
        for place, centre in enumerate(hood.neighbours, 1):
            if centre.generation and centre.profile:
                group = kin if resources.are_kin(cell.number, centre.cell) else strangers
                group[place] = centre.profile
        if cell.score is None or needs_fresh_start(cell, resources):
            return list(kin or strangers) or [0]
        # Kin have just been averaged in, so they have nothing more to offer.
        reference, bar = resources.reference(cell.number), _CLEARLY_BETTER * cell.score
        return [place for place, each in strangers.items() if reference.fid(each) < bar] or [0]


def needs_fresh_start(cell: Cell, resources: RunResources) -> bool:
    """Whether a cell is new, or ruined.

    A ruined cell is far worse than it has been, and nearly as bad as a collapse onto one point,
    whose FID is the data's variance.
    """
    if cell.score is None:
        return True
    variance = resources.reference(cell.number).variance
    return cell.score > max(3 * (cell.best_score or cell.score), variance / 2)
