import copy

from lipnode.node.daemon.journal import Journal
from tests.dashboard.making import RUN, cell, node, run, status

ONE, TWO = node(1), node(2)


class Onlooker:
    def __init__(self):
        self.journal = Journal(self.view)

    def view(self, run_id):
        return copy.deepcopy(self.now | ({"run": self.others.get(run_id)} if run_id else {}))

    def sees(self, now, others=()):
        self.now, self.others = now, {each["id"]: each for each in others}
        return [event["text"] for event in self.journal.observe(0)]


def test_a_death_and_the_moves_that_follow_are_told_once():
    sees = Onlooker().sees
    both = status([ONE, TWO], run([cell(0, ONE), cell(1, TWO), cell(2, TWO)]))
    assert sees(both) == ["node2 joined", f"first ({RUN}) began training"]
    assert sees(both) == []
    nodes = [ONE, TWO | {"live": False}]
    assert sees(status(nodes, run([cell(0, ONE), cell(1), cell(2)]))) == ["node2 stopped answering"]
    adopted = run([cell(number, ONE) for number in range(3)])
    assert sees(status(nodes, adopted)) == ["cells 1, 2 moved from node2 to node1"]
    assert sees(status([ONE, TWO], adopted)) == ["node2 joined again, after a silence or a split"]
    assert sees(status([ONE], adopted)) == ["node2 left"]


def test_two_daemons_of_one_name_are_told_apart():
    twins = [node(1, "host"), node(2, "host", trouble="out of memory")]
    assert Onlooker().sees(status(twins)) == [
        "host #2222 joined",
        "host #2222 stands by: out of memory",
    ]


def test_a_run_that_ends_between_two_looks_keeps_its_cells():
    onlooker, trained = Onlooker(), [cell(0, ONE, 7, 1.5)]
    second = run(id="b" * 12, name="second", state="queued")
    onlooker.sees(status([ONE], run(trained), [second]))
    forgotten = run([cell(0)], state="done", scorer=None)
    assert onlooker.sees(status([ONE], second | {"state": "waiting"}), [forgotten]) == [
        f"first ({RUN}) finished"
    ]
    assert onlooker.journal.status(RUN)["run"] == run(trained, state="done")
