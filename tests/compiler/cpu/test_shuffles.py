import pytest
from llvmlite import ir

from fusetune_compiler.cpu.math.primitives import I32
from fusetune_compiler.cpu.shuffles import transposed


class Folder:
    """A builder for constants, which shuffles them at once."""

    def shuffle_vector(self, first, second, lanes):
        both = [*numbers(first), *numbers(second)]
        return lanes.type([both[lane] for lane in numbers(lanes)])


def numbers(vector):
    return [each.constant for each in vector.constant] if vector.constant else [0] * vector.type.count


@pytest.mark.parametrize(("height", "width"), [(2, 2), (4, 4), (5, 8), (8, 8), (3, 16), (16, 16), (40, 64)])
def test_transposing(height, width):
    rows = [ir.VectorType(I32, width)([100 * row + lane for lane in range(width)]) for row in range(height)]
    columns = [numbers(column) for column in transposed(Folder(), rows)]
    assert columns == [[(100 * row + lane) * (row < height) for row in range(width)] for lane in range(width)]
