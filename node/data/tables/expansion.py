"""Converts between a table's stored rows and what networks see.

Networks see a flag for each state of each column, of which one a column is set, and then the normal
score of each curve's rank. A score is zero in a row where its column is at a level.
"""

import numpy as np
import torch
from torch import Tensor, nn

from lipnode.node.config.table import Table

# The share of ranks at each end that count as the end itself, which keeps scores within ±4.3.
_TAIL = 1e-5


class Expansion(nn.Module):
    """Also says where each column's flags and score lie. Rows may have any leading dimensions."""

    # For each flag: its column, its number within that, and its share in the data.
    columns: Tensor
    states: Tensor
    shares: Tensor
    # For each score: its column, and the flag that says that the column is on its curve.
    score_columns: Tensor
    score_flags: Tensor
    # For each column: its last state.
    last_states: Tensor

    def __init__(self, table: Table) -> None:
        super().__init__()
        counts = np.array([column.states for column in table.columns])
        curved = np.flatnonzero([column.curve is not None for column in table.columns])
        shares = [share for column in table.columns for share in column.state_shares]
        self.flag_count, self.score_count = int(counts.sum()), len(curved)
        constants = {
            "columns": np.repeat(np.arange(len(counts)), counts),
            "states": np.concatenate([np.arange(count) for count in counts]),
            "shares": np.array(shares, np.float32),
            "score_columns": curved,
            "score_flags": np.cumsum(counts)[curved] - 1,
            "last_states": counts - 1,
        }
        for name, array in constants.items():
            self.register_buffer(name, torch.from_numpy(array), persistent=False)

    def to_network(self, stored: Tensor) -> Tensor:
        stored = stored.to(self.shares.device)
        states = torch.where(stored < 0, -1 - stored, self.last_states).long()
        flags = (states[..., self.columns] == self.states).float()
        ranks = stored[..., self.score_columns].clamp(_TAIL, 1 - _TAIL)
        return torch.cat([flags, torch.special.ndtri(ranks) * flags[..., self.score_flags]], -1)

    def to_stored(self, values: Tensor) -> Tensor:
        flags, scores = self.split(values.float())
        stored = flags.new_zeros(*flags.shape[:-1], len(self.last_states))
        stored.index_add_(-1, self.columns, (flags > 0.5).float() * -(self.states + 1).float())
        on_curve = flags[..., self.score_flags] > 0.5
        levels = stored[..., self.score_columns]
        stored[..., self.score_columns] = torch.where(on_curve, torch.special.ndtr(scores), levels)
        return stored

    def split(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """The flags and the scores."""
        return values[..., : self.flag_count], values[..., self.flag_count :]
