import numpy as np
import pytest

from teeth_ops import InputError
from teeth_ops.anatomy.names import tooth_named
from teeth_ops.anatomy.numbering import NUMBERINGS, SLOTS, neighbour_pairs, opponent, parse_teeth, twin


def test_the_grid_puts_twins_and_opponents_side_by_side():
    grid = np.reshape(SLOTS, (2, 2, 8))
    assert [twin(fdi) for fdi in grid[:, 0].ravel()] == grid[:, 1].ravel().tolist()
    assert [opponent(fdi) for fdi in grid[0].ravel()] == grid[1].ravel().tolist()


def test_other_numberings():
    assert [NUMBERINGS["universal"][number] for number in (1, 8, 9, 16, 17, 24, 25, 32)] == [
        18,
        11,
        21,
        28,
        38,
        31,
        41,
        48,
    ]
    assert [NUMBERINGS["totalsegmentator"][number] for number in (11, 19, 27, 35, 42)] == [11, 21, 31, 41, 48]


@pytest.mark.parametrize("value", ["26,16", "16, 26", (16, 26), ["16,26"], ["16", "26", 16]])
def test_teeth_are_read_however_they_are_listed(value):
    assert parse_teeth(value) == (16, 26)


@pytest.mark.parametrize("value", ["19", "5", "molar", 36.5, True])
def test_other_numbers_are_refused(value):
    with pytest.raises(InputError, match="expected FDI"):
        parse_teeth(value)


def test_only_a_closed_space_makes_new_neighbours():
    assert neighbour_pairs([13, 15]) == []
    assert neighbour_pairs([13, 15], closed=[14]) == [(15, 13)]


def test_names():
    assert tooth_named("Lower Left First Molar") == 36
    assert tooth_named("upper_right_canine_fdi13") == 13
    assert tooth_named("tooth 14") is None
