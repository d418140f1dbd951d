import pytest

from lipnode.api import account
from lipnode.cli.dashboard.history import History
from lipnode.cli.dashboard.trend import trend_of
from tests.dashboard.making import cell, line, node, run, status

ONE, TWO = node(1), node(2)


def history_of(*lines):
    history = History()
    history.add(b"".join(lines))
    return history


def test_generations_that_died_with_a_node_are_left_out():
    history = history_of(*(line(0, generation, 10, TWO) for generation in range(1, 7)))
    adopted = history.curves([cell(0, ONE, 3)], {})
    assert (adopted["generations"], adopted["shares"]) == ([1, 2, 3], {TWO["machine"]: 1})

    history.add(line(0, 4, 20, ONE, time=100) + line(0, 4, 10, TWO))
    retrained = history.curves([cell(0, ONE, 4)], {})
    assert retrained["cells"][0]["score"] == [10, 10, 10, 20]
    assert retrained["shares"] == {TWO["machine"]: 0.75, ONE["machine"]: 0.25}


def test_a_node_is_not_credited_with_generations_whose_lines_are_gone():
    curves = history_of(line(0, 4, 20, ONE)).curves([cell(0, ONE, 4)], {})
    assert curves["shares"] == {ONE["machine"]: 0.25}


def test_damaged_lines_are_passed_over():
    lines = [line(0, 1, 5, ONE), b'{"cell": 0, "gen\n', b"\xff\0\n[]\n", line(0, 2, None, ONE)]
    assert history_of(*lines).curves([cell(0, ONE, 2)], {})["cells"][0]["score"] == [5, None]


def test_a_long_run_is_thinned_and_keeps_both_ends():
    history = history_of(*(line(0, number, number, ONE) for number in range(1, 3000)))
    curves = history.curves([cell(0, ONE, 2999)], {})
    generations = curves["generations"]
    assert (generations[0], generations[-1]) == (1, 2999)
    assert 100 < len(generations) < 260
    assert curves["cells"][0]["score"] == generations


def test_weights_are_traced_to_the_cell_that_they_came_from():
    def taken(number, generation, parent):
        return line(number, generation, 1, ONE, parent={"generator": parent, "discriminator": 0})

    history = history_of(taken(2, 2, 1), taken(1, 1, 0), taken(0, 1, 0))
    curves = history.curves([cell(number, ONE, 2) for number in range(3)], {})
    assert curves["cells"][2]["origin"] == [None, 0]


@pytest.mark.parametrize(
    ("scores", "direction"),
    [
        ([80, 40, 20, 10], "improving"),
        ([80, 20, 10, 10.2, 9.9, 10.1, 10.3, 9.8], "level"),
        ([80, 20, 10, 8, 9, 10, 30, 60], "worsening"),
        ([80, 40, 20], None),
        ([80, 40, 20, 20], None),
    ],
)
@pytest.mark.parametrize("of", ["mixture", "cells"])
def test_the_trend(scores, direction, of):
    def logged(generation, score):
        if of == "cells":
            return line(0, generation, score, ONE)
        mixture = {"generation": generation, "score": score, "floor": 1, "samples": 50}
        return line(0, generation, 1, ONE, mixture=mixture)

    history = history_of(*(logged(*pair) for pair in enumerate(scores, 1)))
    trend = trend_of(history.curves([cell(0, ONE, len(scores))], {}))
    assert (trend and (trend["direction"], trend["of"])) == (direction and (direction, of))


def test_a_folder_keeps_what_a_later_daemon_never_saw(tmp_path):
    def event(time):
        return {"time": time, "kind": "join", "text": "", "run": None, "cells": []}

    account.save(tmp_path, status([ONE], run([cell(0, ONE, 3)])) | {"events": [event(1)]})
    ended = run([cell(0, ONE, 5)], state="done")
    account.save(tmp_path, status([ONE], ended) | {"events": [event(2)]})
    account.save(tmp_path, status([], run([cell(0)], state="done")))
    kept = account.read(tmp_path)
    assert (kept["run"]["cells"], kept["events"]) == (ended["cells"], [event(1), event(2)])
