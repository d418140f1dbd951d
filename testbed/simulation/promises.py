"""What must hold after every review of every node, whatever faults there are."""

from collections import Counter


class BrokenPromiseError(AssertionError):
    pass


def promise(kept, what):
    if not kept:
        raise BrokenPromiseError(what)


def check_runs(process):
    for run in process.peer.runs.values():
        leg = (run.id, run.leg, run.limits)
        has_ended = run.done or run.cancelled
        promise(has_ended or leg not in process.ended_legs, "an ended run reopened")
        if has_ended:
            process.ended_legs.add(leg)
        # Clocks run up to 3% fast.
        most = 1.031 * process.world.training_seconds[run.id]
        promise(run.trained_seconds <= most, "time counted without training")


def check_record(process):
    record = process.peer.record
    if record.result:
        promise(process.world.mixtures[record.result.mixture] == record.stage, "runs mixed")
        on_disk = process.machine.results.get(record.stage)
        promise(on_disk == record.result, "a result is not on disk")
    for claim in record.claims:
        is_stored = process.checkpoints.get(claim.cell, 0) >= claim.generation
        promise(is_stored or not claim.finished, "a finished cell is not on disk")


def check_dropped(process, claims_before):
    """A cell is given up only once it is saved, or to a rival that is as far on."""
    run = process.peer.run
    own, *others = members = process.peer.members()
    if not run.is_open or any(member.result for member in members):
        return
    held = {claim.cell for claim in own.claims}
    for claim in claims_before:
        if claim.cell in held:
            continue
        rivals = [each for other in others for each in other.claims if each.cell == claim.cell]
        if rivals:
            is_behind = any(rival.generation >= claim.generation for rival in rivals)
            promise(is_behind, "a cell yielded to a lower generation")
        else:
            is_saved = process.checkpoints.get(claim.cell, 0) >= claim.generation
            promise(is_saved, "a cell was given up unsaved")


def check_orders(process, orders):
    holders = Counter(cell for each in orders.values() if each for cell in each.cells)
    promise(max(holders.values(), default=1) == 1, "two workers have one cell")
    claimed = {claim.cell for claim in process.peer.record.claims}
    promise(holders.keys() <= claimed, "a worker has a cell that its node does not claim")
    for each in filter(None, orders.values()):
        promise(len(each.cells) <= process.machine.slots, "a worker has more cells than slots")
