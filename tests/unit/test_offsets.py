from random import Random

from hypothesis import given
from hypothesis import strategies as st

from kafka_retry.core.offsets import Commit, Offsets


def tracked(read, unsettled):
    offsets = Offsets()
    for offset in read:
        assert offsets.wants(offset)
        if offset in unsettled:
            offsets.taken[offset] = None
    return offsets


def left_to_do(commit, log):
    heir = Offsets()
    heir.merge(commit)
    return [offset for offset in log if offset >= commit.offset and heir.wants(offset)]


@given(st.dictionaries(st.integers(0, 3000), st.booleans()))
def test_the_next_owner_runs_exactly_what_is_unsettled(log):
    unsettled = sorted(offset for offset, settled in log.items() if not settled)
    commit = tracked(sorted(log), set(unsettled)).commit()
    assert left_to_do(commit, sorted(log)) == unsettled


def test_a_tail_that_does_not_fit_is_dropped_and_counted():
    log = range(200_000)
    unsettled = {0, *Random(1).sample(log, 50_000)}
    commit = tracked(log, unsettled).commit()
    again = set(left_to_do(commit, log))
    assert len(commit.metadata) <= 4095
    assert again >= unsettled
    assert 0 < len(again - unsettled) == commit.dropped < 150_000


def test_one_stalled_offset_under_millions_still_fits():
    offsets = tracked([5], {5})
    offsets.skip_to(5_000_000)
    commit = offsets.commit()
    assert (commit.offset, commit.dropped) == (5, 0)
    assert left_to_do(commit, [5, 6, 4_999_999, 5_000_000]) == [5, 5_000_000]


@given(st.sampled_from(["", "1 9 ", "2 9 "]), st.text())
def test_strange_metadata_settles_nothing(prefix, rest):
    assert left_to_do(Commit(3, prefix + rest), range(10)) == list(range(3, 10))


def test_a_returning_partition_joins_its_own_knowledge_with_the_commit():
    mine = tracked(range(10), {1, 2, 3, 4})
    mine.release([2, 3, 4])
    mine.merge(tracked(range(15), {1, 3, 7, 12}).commit())
    assert [offset for offset in range(1, 16) if mine.wants(offset)] == [3, 12, 15]
    assert mine.commit().offset == 1
