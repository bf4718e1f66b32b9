"""The table of operations that the compiler models. Any other op is `Op.OPAQUE`, and stock XLA runs it."""

from enum import Enum


class Role(Enum):
    ELEMENTWISE = "elementwise"
    """Operands have the result's shape."""
    MOVEMENT = "movement"
    """Each result element is a copy of an operand element, or is known from its index."""
    REDUCTION = "reduction"
    STRUCTURE = "structure"
    """Never part of a kernel."""


class Op(Enum):
    """An op's MLIR name, its role, and what one element of it costs, counted in additions.

    A comment lists the attributes, which are ints or tuples of ints unless it says otherwise.
    """

    ABS = "stablehlo.abs", Role.ELEMENTWISE, 1
    ADD = "stablehlo.add", Role.ELEMENTWISE, 1
    AND = "stablehlo.and", Role.ELEMENTWISE, 1
    ATAN2 = "stablehlo.atan2", Role.ELEMENTWISE, 35
    BITCAST_CONVERT = "stablehlo.bitcast_convert", Role.ELEMENTWISE, 0  # between types of one width
    CBRT = "stablehlo.cbrt", Role.ELEMENTWISE, 40
    CEIL = "stablehlo.ceil", Role.ELEMENTWISE, 1
    CLAMP = "stablehlo.clamp", Role.ELEMENTWISE, 2
    COMPARE = "stablehlo.compare", Role.ELEMENTWISE, 1  # direction: Direction; never a total order
    CONVERT = "stablehlo.convert", Role.ELEMENTWISE, 1
    COSINE = "stablehlo.cosine", Role.ELEMENTWISE, 25
    COUNT_LEADING_ZEROS = "stablehlo.count_leading_zeros", Role.ELEMENTWISE, 1
    DIVIDE = "stablehlo.divide", Role.ELEMENTWISE, 8
    ERF = "chlo.erf", Role.ELEMENTWISE, 25
    ERFC = "chlo.erfc", Role.ELEMENTWISE, 40
    EXP = "stablehlo.exponential", Role.ELEMENTWISE, 14
    EXPM1 = "stablehlo.exponential_minus_one", Role.ELEMENTWISE, 18
    FLOOR = "stablehlo.floor", Role.ELEMENTWISE, 1
    FMA = "stablehlo.fma", Role.ELEMENTWISE, 1  # of floats, rounded once; jaxlib has it from 0.12
    IS_FINITE = "stablehlo.is_finite", Role.ELEMENTWISE, 1
    LOG = "stablehlo.log", Role.ELEMENTWISE, 20
    LOG1P = "stablehlo.log_plus_one", Role.ELEMENTWISE, 28
    LOGISTIC = "stablehlo.logistic", Role.ELEMENTWISE, 24
    MAXIMUM = "stablehlo.maximum", Role.ELEMENTWISE, 2
    MINIMUM = "stablehlo.minimum", Role.ELEMENTWISE, 2
    MULTIPLY = "stablehlo.multiply", Role.ELEMENTWISE, 1
    NEGATE = "stablehlo.negate", Role.ELEMENTWISE, 1
    NOT = "stablehlo.not", Role.ELEMENTWISE, 1
    OR = "stablehlo.or", Role.ELEMENTWISE, 1
    POPCOUNT = "stablehlo.popcnt", Role.ELEMENTWISE, 1
    POWER = "stablehlo.power", Role.ELEMENTWISE, 70  # of floats
    REMAINDER = "stablehlo.remainder", Role.ELEMENTWISE, 40
    ROUND_AWAY = "stablehlo.round_nearest_afz", Role.ELEMENTWISE, 3
    ROUND_EVEN = "stablehlo.round_nearest_even", Role.ELEMENTWISE, 1
    RSQRT = "stablehlo.rsqrt", Role.ELEMENTWISE, 8
    SELECT = "stablehlo.select", Role.ELEMENTWISE, 1
    SHIFT_LEFT = "stablehlo.shift_left", Role.ELEMENTWISE, 1
    SHIFT_RIGHT_ARITHMETIC = "stablehlo.shift_right_arithmetic", Role.ELEMENTWISE, 1
    SHIFT_RIGHT_LOGICAL = "stablehlo.shift_right_logical", Role.ELEMENTWISE, 1
    SIGN = "stablehlo.sign", Role.ELEMENTWISE, 3
    SINE = "stablehlo.sine", Role.ELEMENTWISE, 25
    SQRT = "stablehlo.sqrt", Role.ELEMENTWISE, 10
    SUBTRACT = "stablehlo.subtract", Role.ELEMENTWISE, 1
    TAN = "stablehlo.tan", Role.ELEMENTWISE, 35
    TANH = "stablehlo.tanh", Role.ELEMENTWISE, 22
    XOR = "stablehlo.xor", Role.ELEMENTWISE, 1

    BITCAST = "mhlo.bitcast", Role.MOVEMENT, 0  # operand_layout, result_layout: minor to major
    BROADCAST = "stablehlo.broadcast_in_dim", Role.MOVEMENT, 0  # broadcast_dimensions
    CONCATENATE = "stablehlo.concatenate", Role.MOVEMENT, 1  # dimension
    CONSTANT = "stablehlo.constant", Role.MOVEMENT, 0  # value: row-major bytes; a splat is a broadcast scalar
    DYNAMIC_SLICE = "stablehlo.dynamic_slice", Role.MOVEMENT, 0  # slice_sizes
    DYNAMIC_UPDATE_SLICE = "stablehlo.dynamic_update_slice", Role.MOVEMENT, 1
    # offset_dims, collapsed_slice_dims, operand_batching_dims, start_indices_batching_dims,
    # start_index_map, index_vector_dim, slice_sizes
    GATHER = "stablehlo.gather", Role.MOVEMENT, 2
    IOTA = "stablehlo.iota", Role.MOVEMENT, 1  # iota_dimension
    PAD = "stablehlo.pad", Role.MOVEMENT, 1  # edge_padding_low, edge_padding_high, interior_padding
    RESHAPE = "stablehlo.reshape", Role.MOVEMENT, 0
    REVERSE = "stablehlo.reverse", Role.MOVEMENT, 0  # dimensions
    SLICE = "stablehlo.slice", Role.MOVEMENT, 0  # start_indices, limit_indices, strides
    TRANSPOSE = "stablehlo.transpose", Role.MOVEMENT, 0  # permutation

    # input_dimensions and output_dimensions: batch, feature, then spatial; kernel_dimensions: output feature,
    # input feature, then spatial; window_strides, lhs_dilation, rhs_dilation, padding_low, padding_high,
    # feature_group_count, batch_group_count; precision, as for a dot; never with a reversed window
    CONVOLUTION = "stablehlo.convolution", Role.REDUCTION, 1
    # lhs_batching_dimensions, rhs_batching_dimensions, lhs_contracting_dimensions,
    # rhs_contracting_dimensions; precision: a Precision for each operand; never with an algorithm
    DOT = "stablehlo.dot_general", Role.REDUCTION, 1
    REDUCE = "stablehlo.reduce", Role.REDUCTION, 1  # dimensions
    # window_dimensions, window_strides, base_dilations, window_dilations, padding_low, padding_high
    REDUCE_WINDOW = "stablehlo.reduce_window", Role.REDUCTION, 1

    CASE = "stablehlo.case", Role.STRUCTURE, 0
    FUSION = "fusion", Role.STRUCTURE, 0  # kind: FusionKind; one region, with a parameter for each operand
    GET = "get", Role.STRUCTURE, 0  # index: one result of a node that has a tuple of them
    KERNEL = "kernel", Role.STRUCTURE, 0  # a custom call of generated code
    OPAQUE = "opaque", Role.STRUCTURE, 0
    PARAMETER = "parameter", Role.STRUCTURE, 0
    # update_window_dims, inserted_window_dims, input_batching_dims, scatter_indices_batching_dims,
    # scatter_dims_to_operand_dims, index_vector_dim; indices_are_sorted, unique_indices: bool; one operand
    SCATTER = "stablehlo.scatter", Role.STRUCTURE, 0
    # window_dimensions, window_strides, padding_low, padding_high; regions: which to keep, and how to combine
    SELECT_AND_SCATTER = "stablehlo.select_and_scatter", Role.STRUCTURE, 0
    WHILE = "stablehlo.while", Role.STRUCTURE, 0

    def __init__(self, mlir: str, role: Role, cost: int) -> None:
        self.mlir = mlir
        self.role = role
        self.cost = cost

    __hash__ = object.__hash__  # Enum's own hash is written in Python, and passes hash ops constantly.

    def __str__(self) -> str:
        return self.name.lower()

    @property
    def contracts(self) -> bool:
        """Whether it is a sum of products of two operands, which kernels compute as a dot."""
        return self in (Op.DOT, Op.CONVOLUTION)

    @property
    def commutes(self) -> bool:
        """Whether its two operands may swap. These ops are associative too, but for rounding."""
        return self in _COMMUTATIVE

    @property
    def is_control_flow(self) -> bool:
        """Whether its regions are programs over whole tensors, which passes reach into."""
        return self in _CONTROL_FLOW


_COMMUTATIVE = frozenset({Op.ADD, Op.AND, Op.MAXIMUM, Op.MINIMUM, Op.MULTIPLY, Op.OR, Op.XOR})
_CONTROL_FLOW = frozenset({Op.CASE, Op.WHILE})


class Direction(Enum):
    EQ = "=="
    NE = "!="
    LT = "<"
    LE = "<="
    GT = ">"
    GE = ">="


class Precision(Enum):
    DEFAULT = "DEFAULT"
    HIGH = "HIGH"
    HIGHEST = "HIGHEST"


INTEGER_ATTRIBUTES: dict[Op, tuple[str, ...]] = {
    Op.BITCAST: ("operand_layout", "result_layout"),
    Op.BROADCAST: ("broadcast_dimensions",),
    Op.CONCATENATE: ("dimension",),
    Op.CONVOLUTION: (
        *("input_dimensions", "kernel_dimensions", "output_dimensions"),
        *("feature_group_count", "batch_group_count"),
        *("window_strides", "lhs_dilation", "rhs_dilation", "padding_low", "padding_high"),
    ),
    Op.DOT: (
        *("lhs_batching_dimensions", "rhs_batching_dimensions"),
        *("lhs_contracting_dimensions", "rhs_contracting_dimensions"),
    ),
    Op.DYNAMIC_SLICE: ("slice_sizes",),
    Op.GATHER: (
        *("offset_dims", "collapsed_slice_dims", "operand_batching_dims", "start_indices_batching_dims"),
        *("start_index_map", "index_vector_dim", "slice_sizes"),
    ),
    Op.GET: ("index",),
    Op.IOTA: ("iota_dimension",),
    Op.PAD: ("edge_padding_low", "edge_padding_high", "interior_padding"),
    Op.REDUCE: ("dimensions",),
    Op.REDUCE_WINDOW: (
        *("window_dimensions", "window_strides", "base_dilations", "window_dilations"),
        *("padding_low", "padding_high"),
    ),
    Op.REVERSE: ("dimensions",),
    Op.SCATTER: (
        *("update_window_dims", "inserted_window_dims", "input_batching_dims"),
        *("scatter_indices_batching_dims", "scatter_dims_to_operand_dims", "index_vector_dim"),
    ),
    Op.SELECT_AND_SCATTER: ("window_dimensions", "window_strides", "padding_low", "padding_high"),
    Op.SLICE: ("start_indices", "limit_indices", "strides"),
    Op.TRANSPOSE: ("permutation",),
}
"""The attributes that are an int or a tuple of them. Unless an op is spelt specially, MLIR has the same."""

OTHER_ATTRIBUTES: dict[Op, tuple[str, ...]] = {
    Op.COMPARE: ("direction",),
    Op.CONSTANT: ("value",),
    Op.CONVOLUTION: ("precision",),
    Op.DOT: ("precision",),
    Op.FUSION: ("kind",),
    Op.KERNEL: ("target", "config", "aliases"),
    Op.SCATTER: ("indices_are_sorted", "unique_indices"),
}
