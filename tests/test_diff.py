from hypothesis import given, settings
from hypothesis import strategies as st

from daskfacesr.pipeline.diff import diff, make_index

rows = st.lists(st.tuples(st.sampled_from(["", "a", "b", "c/é"]), st.integers(2**62, 2**62 + 1)))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(rows, rows)
def test_each_row_is_new_changed_kept_or_vanished_even_if_names_repeat(wanted, stored):
    ours, theirs = (make_index([n for n, _ in x], [v for _, v in x]) for x in (wanted, stored))
    theirs.index += 100
    changes, left = diff(ours, theirs), dict(enumerate(stored, 100))
    for label, (name, version) in enumerate(wanted):
        match = next((row for row in left if left[row][0] == name), -1)
        kind = "new" if match < 0 else "kept" if left.pop(match)[1] == version else "changed"
        assert label in getattr(changes, kind).index
        assert changes.stored_row[label] == match
    assert sum(map(len, changes[:3])) == len(wanted)
    assert [*changes.vanished.index] == [*left]
