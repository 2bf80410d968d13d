from copy import deepcopy
from random import Random

from hypothesis import given
from hypothesis import strategies as st

from kafka_retry.core.bookmarks import Bookmark
from kafka_retry.core.offsets import Commit, Offsets


def tracked(read, unsettled):
    offsets = Offsets()
    for offset in read:
        assert offsets.wants(offset)
        if offset in unsettled:
            offsets.take(offset, None)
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


class Owner:
    """Reads a log of three handlers' records as a worker does, and finishes them at random."""

    def __init__(self, log, random):
        self.log, self.random, self.offsets, self.done = log, random, Offsets(), []

    def work(self, steps):
        offsets, random = self.offsets, self.random
        for _ in range(steps):
            action = random.choice(["read", "read", "read", "backlog", "finish"])
            if action == "read" and (offset := offsets.position) < len(self.log):
                self._read(offset, self.log[offset], is_new=offset >= offsets.end)
            elif action == "backlog" and offsets.bookmarks:
                id, bookmark = random.choice(list(offsets.bookmarks.items()))
                if self.log[bookmark.offset] == id:
                    offsets.take(bookmark.offset, None)
                bookmark.offset += 1
                if bookmark.offset > bookmark.last:
                    del offsets.bookmarks[id]
            elif offsets.taken:
                self.done.append(offset := random.choice(list(offsets.taken)))
                offsets.settle(offset)

    def _read(self, offset, id, is_new):
        offsets = self.offsets
        offsets.wants(offset)
        if is_new and (id in offsets.bookmarks or self.random.random() < 0.2):
            offsets.bookmarks.setdefault(id, Bookmark(offset, offset, 1, 0)).last = offset
        elif not offsets.is_passed_over(id, offset):
            offsets.take(offset, None)


@given(st.integers(), st.booleans())
def test_bookmarks_lose_nothing_through_changes_of_owner(seed, cleanly):
    random = Random(seed)
    log = random.choices([1, 2, 3], k=60)
    owners, commit = [Owner(log, random) for _ in range(2)], Commit(0)
    for turn in range(8):
        owner = random.choice(owners)
        owner.offsets.merge(commit)
        owner.work(random.randrange(40) if turn < 7 else 5000)
        owner.offsets.release(list(owner.offsets.taken))
        if cleanly or random.random() < 0.5:
            commit = owner.offsets.commit()
        if cleanly:
            owner.offsets = Offsets()
    done = sorted(owners[0].done + owners[1].done)
    assert (done if cleanly else sorted(set(done))) == list(range(60))


@given(st.integers())
def test_a_commit_that_follows_another_is_as_one_made_afresh(seed):
    random = Random(seed)
    owner = Owner(random.choices([1, 2, 3], k=600), random)
    for _ in range(100):
        owner.work(random.randrange(12))
        if random.random() < 0.05:
            owner.offsets.release(list(owner.offsets.taken)[::3])
        afresh = deepcopy(owner.offsets)
        afresh.reopen([])
        assert owner.offsets.commit() == afresh.commit()
