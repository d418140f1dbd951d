import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lipnode.protocol import gossip, placement
from lipnode.protocol.grid import Grid
from lipnode.protocol.membership import Membership
from lipnode.protocol.records import MAX_MEMBERS, Claim, Copy, Record, Result
from lipnode.protocol.runs import Limits, PlanRef, Run, Verdict, admit
from lipnode.protocol.workers import SECOND_CHANCE_SECONDS, Speed

HASHES = st.sampled_from([digit * 64 for digit in "abc"])
SMALL = st.integers(0, 2)
GRIDS = st.builds(Grid, st.integers(1, 7), st.integers(1, 7))
BEGUN = PlanRef(blob="a" * 64, rows=1, columns=1, progress=1)
RUNS = st.builds(
    Run,
    request=st.just("0" * 64),
    attempt=st.just(0),
    name=st.just("run"),
    clock=SMALL,
    plan=st.none()
    | st.builds(
        PlanRef,
        blob=HASHES,
        rows=st.just(1),
        columns=st.just(2),
        nonce=st.sampled_from([None, "1" * 12, "2" * 12]),
        progress=SMALL,
        has_result=st.booleans(),
    ),
    trained_seconds=st.sampled_from([0.0, 1.5]),
    leg=st.integers(0, 1),
    limits=st.sampled_from([Limits(3, None), Limits(None, 60.0), Limits(5, 60.0)]),
    min_nodes=SMALL,
    stop=st.booleans(),
    cancelled=st.booleans(),
    done=st.booleans(),
    verdict=st.sampled_from([None, Verdict(0.0, "input", "a"), Verdict(1.5, "crash", "b")]),
)


def node(number, cells=(), **fields):
    return Record(
        id=f"{number:012x}",
        machine="0" * 12,
        name="n",
        claims=tuple(map(Claim, cells)),
        **{"slots": 99, **fields},
    )


@pytest.mark.parametrize(
    ("grid", "shape", "radius", "cell", "expected"),
    [
        (Grid(3, 3), "von-neumann", 1, 0, (1, 2, 3, 6)),
        (Grid(4, 4), "moore", 1, 0, (1, 3, 4, 5, 7, 12, 13, 15)),
        (Grid(1, 8), "ring", 2, 0, (1, 2, 6, 7)),
        (Grid(2, 2), "von-neumann", 1, 0, (1, 2)),
        (Grid(2, 2), "moore", 1, 0, (1, 2, 3)),
        (Grid(1, 2), "ring", 3, 1, (0,)),
        (Grid(1, 1), "moore", 1, 0, ()),
    ],
)
def test_neighbourhoods(grid, shape, radius, cell, expected):
    assert grid.neighbours(cell, shape, radius) == expected


@given(GRIDS, st.sampled_from(["von-neumann", "moore", "ring"]), st.integers(1, 3))
def test_being_neighbours_is_mutual(grid, shape, radius):
    pairs = [
        (cell, other) for cell in range(grid.size) for other in grid.neighbours(cell, shape, radius)
    ]
    assert sorted(pairs) == sorted((other, cell) for cell, other in set(pairs))


@given(GRIDS)
def test_the_snake_visits_each_cell_from_a_neighbour(grid):
    snake = grid.snake()
    assert sorted(snake) == list(range(grid.size))
    assert all(snake[place + 1] in grid.neighbours(snake[place]) for place in range(grid.size - 1))


@given(RUNS, RUNS, RUNS)
def test_runs_merge_in_any_order(a, b, c):
    assert a.merged(b) == b.merged(a)
    assert a.merged(b).merged(c) == a.merged(b.merged(c))
    assert a.merged(b).merged(b) == a.merged(b)


@given(st.lists(st.tuples(SMALL, st.integers(0, 5), st.integers(0, 5)), min_size=1), st.randoms())
def test_records_merge_in_any_order(versions, rng):
    records = [
        (node(number, sequence=sequence, samples_per_second=sequence), heartbeat)
        for number, sequence, heartbeat in versions
    ]
    first, second = Membership("f" * 12), Membership("f" * 12)
    first.note_records(records, 0)
    second.note_records(rng.sample(records * 2, 2 * len(records)), 0)
    assert first.members == second.members


def test_a_repeated_heartbeat_is_no_sign_of_life():
    members = Membership("f" * 12)
    members.note_records([(node(1), 5)], now=0)
    members.note_heartbeats([(node(1).id, 0, 5), (node(1).id, 0, 4)], now=50)
    assert not members.heard_since(40)


def test_members_past_the_limit_are_not_kept():
    members = Membership("f" * 12)
    members.note_records([(node(number), 0) for number in range(MAX_MEMBERS + 50)], 0)
    assert len(members.members) == MAX_MEMBERS - 1


@given(
    RUNS,
    st.text(st.characters(categories=["L", "N", "P"]), max_size=20),
    st.floats(allow_nan=False, allow_infinity=False),
)
def test_messages_survive_the_codec(run, name, score):
    result = Result(cells=1, score=score, mixture="a" * 64, picture="b" * 64, log="c" * 64)
    claims = (Claim(3, 7, True, score, ("d" * 64,)),)
    record = node(1).model_copy(
        update={"name": name, "claims": claims, "copies": (Copy(3, 7),), "result": result}
    )
    message = gossip.Gossip(
        sender=record.id, digest=((record.id, 1, 2),), records=((record, 2),), runs=(run,)
    )
    assert gossip.decode(gossip.encode(message)) == message


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (msgpack.packb((1, {"old": "form"})), "protocol 1 is not protocol 2"),
        (b"\x92\x02\xdd\xff\xff\xff\xff", "malformed"),
        (b"\x91" * 100_000, "malformed"),
        (bytes(gossip.MAX_BYTES + 1), "over the limit"),
    ],
    ids=["version", "huge array", "deep", "large"],
)
def test_bad_messages_are_refused(data, complaint):
    with pytest.raises(gossip.ProtocolError, match=complaint):
        gossip.decode(data)


def test_a_peer_cannot_name_a_path_or_a_huge_grid():
    for fields in (
        {"name": "../up"},
        {"plan": {"blob": "a" * 64, "rows": 4000, "columns": 4000}},
    ):
        run = {"request": "a" * 64, "name": "run", "limits": (1, None), **fields}
        with pytest.raises(gossip.ProtocolError):
            gossip.decode(msgpack.packb((gossip.VERSION, {"sender": "0" * 12, "runs": [run]})))


def test_cells_are_dealt_by_speed_in_stretches_of_the_snake():
    dealt = placement.adoptions(
        Grid(2, 4), [node(1, samples_per_second=3), node(2, samples_per_second=1)]
    )
    assert list(dealt.values()) == [[0, 1, 2, 3, 7, 6], [5, 4]]


@given(
    GRIDS,
    st.lists(st.tuples(st.integers(0, 9), st.sampled_from([0, 1, 1.1, 4])), min_size=1, max_size=6),
)
def test_a_placement_is_the_same_whoever_acts_first_and_then_stays(grid, traits):
    members = [
        node(number, slots=slots, samples_per_second=rate)
        for number, (slots, rate) in enumerate(traits)
    ]
    dealt = placement.adoptions(grid, members)
    assert sum(map(len, dealt.values())) == min(grid.size, sum(slots for slots, _ in traits))
    for place, member in enumerate(members):
        assert placement.adoptions(grid, members[::-1]).get(member.id) == dealt.get(member.id)
        members[place] = member.model_copy(
            update={"claims": tuple(map(Claim, dealt.get(member.id, ())))}
        )
    assert placement.releases(grid, members) == {}


@pytest.mark.parametrize(("rate", "moves"), [(1.3, False), (1.4, True)])
def test_a_cell_moves_only_for_a_clear_gain(rate, moves):
    assert (
        bool(
            placement.releases(
                Grid(1, 1), [node(1, [0], samples_per_second=1), node(2, samples_per_second=rate)]
            )
        )
        == moves
    )


@pytest.mark.parametrize(
    ("state", "limits", "again", "expected"),
    [
        ({}, Limits(5), False, (0, 0, True)),
        ({}, Limits(9), False, (0, 1, True)),
        ({"done": True}, Limits(5), False, (0, 0, False)),
        ({"done": True}, Limits(3), False, (0, 0, False)),
        ({"done": True}, Limits(9), False, (0, 1, True)),
        ({"done": True, "trained_seconds": 50}, Limits(None, 40), False, (0, 0, False)),
        ({"done": True, "trained_seconds": 50}, Limits(None, 60), False, (0, 1, True)),
        ({"done": True}, Limits(5), True, (1, 0, True)),
        ({"cancelled": True}, Limits(5), False, (1, 0, True)),
        ({"verdict": Verdict(0, "input", "")}, Limits(5), False, (1, 0, True)),
        ({"verdict": Verdict(0, "lost", ""), "plan": BEGUN}, Limits(5), False, (0, 1, True)),
    ],
)
def test_what_repeating_a_command_means(state, limits, again, expected):
    known = Run(request="a" * 64, name="run", limits=Limits(5), **state)
    run = admit(Run(request="a" * 64, name="run", limits=limits), again, [known])
    assert (run.attempt, run.leg, run.is_open) == expected


def test_a_node_that_lost_its_cells_while_busy_is_tried_again_and_judged_afresh():
    speed, grid, later = Speed(), Grid(2, 2), 21 + SECOND_CHANCE_SECONDS

    def moves(now, cells):
        rested = node(2, cells, samples_per_second=speed.expected(now, idle=not cells))
        return placement.releases(
            grid, [node(1, sorted({0, 1, 2, 3} - set(cells)), samples_per_second=100), rested]
        )

    for now, rate in enumerate([100] + [5] * 20):
        speed.note(rate, now)
    assert list(moves(20, [3])) == [node(2).id]
    assert moves(later - 2, []) == {}
    assert list(moves(later, [])) == [node(1).id]
    speed.note(5, later)
    assert list(moves(later, [3])) == [node(2).id]
