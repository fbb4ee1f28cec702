"""The CPU twins of `small_matrices`, which take eight matrices at a time.

At this size LAPACK spends most of its time between its inner loops. With a matrix in each SIMD
lane, every operation of the textbook algorithms does eight times the work.
"""

from typing import Any

import numpy as np

from embedgeom.jobs.kernels.compiled import kernel
from embedgeom.jobs.kernels.simd.instructions import aligned, inlined
from embedgeom.jobs.kernels.simd.lanes import (
    LANES,
    below,
    choose,
    prefetch,
    read,
    splat,
    square_root,
    total,
    with_sign_of,
    write,
)
from embedgeom.jobs.kernels.types import Floats, Ints

# Its square is still a normal number.
_TINY = 1e-150


def _scratch(*shape: int) -> Floats:
    values = aligned(shape)
    values.fill(0)
    return values


def offset_grams(values: Floats, where: Ints, scale: float) -> Floats:
    k = where.shape[1] - 1
    # The extra lanes keep rows from sharing cache sets when the width is a power of two.
    offsets = _scratch(-(-k // 4) * 4, (values.shape[1] // LANES + 1 | 1) * LANES)
    grams = np.empty((len(where), k, k))
    _fill_grams(values, np.ascontiguousarray(where), scale, offsets, grams)
    return grams


@kernel
def _fill_grams(values: Floats, where: Ints, scale: float, offsets: Floats, grams: Floats) -> None:
    k = grams.shape[1]
    for point in range(len(where)):
        origin = values[where[point, 0]]
        for i in range(k):
            neighbor, offset = values[where[point, 1 + i]], offsets[i]
            for column in range(len(origin)):
                offset[column] = (np.float64(neighbor[column]) - np.float64(origin[column])) * scale
        upcoming, fetched = where[min(point + 1, len(where) - 1)], 0
        for i in range(0, k, 4):
            for j in range(0, i + 1, 4):
                # The next point's rows come from memory while these are multiplied.
                fetched = min(fetched + 1, k)
                block = _four_by_four(offsets, i, j, values[upcoming[fetched]])
                for down, sums in enumerate(block):
                    for across, lanes in enumerate(sums):
                        if max(i + down, j + across) < k:
                            grams[point, i + down, j + across] = product = total(lanes)
                            grams[point, j + across, i + down] = product


@inlined
def _four_by_four(rows: Floats, i: int, j: int, wanted: Floats) -> Any:
    """Sixteen dot products, with all their sums in registers."""
    zero = splat(0.0)
    first = second = third = fourth = (zero, zero, zero, zero)
    for at in range(0, rows.shape[1], LANES):
        prefetch(wanted, at)
        others = (
            read(rows, (j, at)),
            read(rows, (j + 1, at)),
            read(rows, (j + 2, at)),
            read(rows, (j + 3, at)),
        )
        first = _add_products(first, read(rows, (i, at)), others)
        second = _add_products(second, read(rows, (i + 1, at)), others)
        third = _add_products(third, read(rows, (i + 2, at)), others)
        fourth = _add_products(fourth, read(rows, (i + 3, at)), others)
    return first, second, third, fourth


@inlined
def _add_products(sums: Any, a: Any, b: Any) -> Any:
    return sums[0] + a * b[0], sums[1] + a * b[1], sums[2] + a * b[2], sums[3] + a * b[3]


@inlined
def _interleave(matrices: Floats, first: int, out: Floats) -> None:
    """Lower triangles into lanes. The last matrix stands in for any that are missing."""
    for i in range(len(out)):
        for lane in range(LANES):
            source = min(first + lane, len(matrices) - 1)
            for j in range(i + 1):
                out[i, j, lane] = matrices[source, i, j]


def eigen(matrices: Floats) -> tuple[Floats, Floats]:
    count, k, _ = matrices.shape
    values, vectors = np.empty((count, k)), np.empty((count, k, k))
    _decompose(matrices, _scratch(2, k, k, LANES), _scratch(4, k, LANES), values, vectors)
    return values, vectors


@kernel
def _decompose(
    matrices: Floats, squares: Floats, columns: Floats, values: Floats, vectors: Floats
) -> None:
    a, rows = squares[0], squares[1]
    diagonal, beside, weights, image = columns[0], columns[1], columns[2], columns[3]
    k = len(a)
    for first in range(0, len(matrices), LANES):
        _interleave(matrices, first, a)
        _tridiagonalise(a, diagonal, beside, weights, image)
        _multiply_reflections(a, weights, rows)
        _diagonalise(diagonal, beside, rows)
        for i in range(k):
            for lane in range(min(LANES, len(matrices) - first)):
                value, rank = diagonal[i, lane], 0
                for other in range(k):
                    rival = diagonal[other, lane]
                    rank += (rival > value) | ((rival == value) & (other < i))
                values[first + lane, rank] = value
                for j in range(k):
                    vectors[first + lane, rank, j] = rows[i, j, lane]


@inlined
def _tridiagonalise(
    a: Floats, diagonal: Floats, beside: Floats, weights: Floats, image: Floats
) -> None:
    """Householder's method. Row i of `a` keeps u, of the reflection I - weights[i] u u'."""
    zero = splat(0.0)
    for i in range(len(a) - 1, 0, -1):
        squares = zero
        for j in range(i):
            squares += read(a, (i, j)) * read(a, (i, j))
        last = read(a, (i, i - 1))
        length = with_sign_of(square_root(squares), last)
        weight = choose(below(squares, splat(_TINY)), zero, splat(1.0) / (squares + last * length))
        write(a, (i, i - 1), last + length)
        write(weights, i, weight)
        write(beside, i - 1, zero - length)
        write(diagonal, i, read(a, (i, i)))

        for j in range(i):
            u, row_sum = read(a, (i, j)), read(a, (j, j)) * read(a, (i, j))
            for column in range(j):
                entry = read(a, (j, column))
                row_sum += entry * read(a, (i, column))
                write(image, column, read(image, column) + entry * u)
            write(image, j, row_sum)
        overlap = zero
        for j in range(i):
            overlap += read(image, j) * read(a, (i, j))
        overlap *= splat(0.5) * weight
        for j in range(i):
            u = read(a, (i, j))
            q = weight * (read(image, j) - overlap * u)
            write(image, j, q)
            for column in range(j + 1):
                entry = read(a, (j, column)) - u * read(image, column)
                write(a, (j, column), entry - q * read(a, (i, column)))
    write(diagonal, 0, read(a, (0, 0)))


@inlined
def _multiply_reflections(a: Floats, weights: Floats, rows: Floats) -> None:
    for i in range(len(a)):
        for j in range(len(a)):
            write(rows, (i, j), splat(1.0 * (i == j)))
    for i in range(1, len(a)):
        for row in range(i):
            overlap = _dot(rows, row, a, i, 0, i) * read(weights, i)
            for j in range(i):
                write(rows, (row, j), read(rows, (row, j)) - overlap * read(a, (i, j)))


@inlined
def _dot(a: Floats, i: int, b: Floats, j: int, start: int, stop: int) -> Any:
    # Two sums, so that each addition need not wait for the last.
    even = odd = splat(0.0)
    for at in range(start, stop - 1, 2):
        even += read(a, (i, at)) * read(b, (j, at))
        odd += read(a, (i, at + 1)) * read(b, (j, at + 1))
    if (stop - start) % 2:
        even += read(a, (i, stop - 1)) * read(b, (j, stop - 1))
    return even + odd


@inlined
def _diagonalise(diagonal: Floats, beside: Floats, rows: Floats) -> None:
    """The QL method. Shifts are explicit, so that they cross a zero in any one lane's matrix."""
    k, zero, one = len(diagonal), splat(0.0), splat(1.0)
    write(beside, k - 1, zero)
    squares = shifted = zero
    for i in range(k):
        squares += read(diagonal, i) * read(diagonal, i) + read(beside, i) * read(beside, i)
    negligible = squares * splat(1e-32)
    for top in range(k):
        for _ in range(60):
            link = read(beside, top)
            if not below(negligible, link * link):
                break
            half_gap = (read(diagonal, top + 1) - read(diagonal, top)) * splat(0.5)
            reach = square_root(half_gap * half_gap + link * link + splat(_TINY))
            shift = read(diagonal, top) - link * link / (half_gap + with_sign_of(reach, half_gap))
            shifted += shift
            pivot, cosine, sine = read(diagonal, k - 1) - shift, one, zero
            for i in range(k - 2, top - 1, -1):
                earlier = cosine, sine
                entry, link = read(diagonal, i) - shift, read(beside, i)
                pivot += with_sign_of(splat(_TINY), pivot)
                turned_link, turned_pivot = cosine * link, cosine * pivot
                length = square_root(pivot * pivot + link * link)
                write(beside, i + 1, sine * length)
                sine, cosine = link / length, pivot / length
                pivot = cosine * entry - sine * turned_link
                write(diagonal, i + 1, turned_pivot + sine * (cosine * turned_link + sine * entry))
                if (k - i) % 2:
                    _rotate_twice(rows, i, earlier, (cosine, sine))
                elif i == top:
                    _rotate(rows, i, cosine, sine)
            write(beside, top, sine * pivot)
            write(diagonal, top, cosine * pivot)
        write(diagonal, top, read(diagonal, top) + shifted)


@inlined
def _rotate(rows: Floats, i: int, cosine: Any, sine: Any) -> None:
    for j in range(len(rows)):
        upper, lower = read(rows, (i, j)), read(rows, (i + 1, j))
        write(rows, (i + 1, j), sine * upper + cosine * lower)
        write(rows, (i, j), cosine * upper - sine * lower)


@inlined
def _rotate_twice(rows: Floats, i: int, first: Any, second: Any) -> None:
    """`_rotate` at i + 1 and then at i, with one pass over the row that they share."""
    for j in range(len(rows)):
        upper, middle, lower = read(rows, (i, j)), read(rows, (i + 1, j)), read(rows, (i + 2, j))
        write(rows, (i + 2, j), first[1] * middle + first[0] * lower)
        middle = first[0] * middle - first[1] * lower
        write(rows, (i + 1, j), second[1] * upper + second[0] * middle)
        write(rows, (i, j), second[0] * upper - second[1] * middle)


def solve_with_diagonal(matrices: Floats, ridge: float, targets: Floats) -> tuple[Floats, Floats]:
    count, k, _ = matrices.shape
    solutions, diagonals = np.empty((count, k)), np.empty((count, k))
    squares, columns = _scratch(2, k + 1, k, LANES), _scratch(2, k, LANES)
    _solve(matrices, ridge, np.ascontiguousarray(targets), squares, columns, solutions, diagonals)
    return solutions, diagonals


@kernel
def _solve(
    matrices: Floats,
    ridge: float,
    targets: Floats,
    squares: Floats,
    columns: Floats,
    solutions: Floats,
    diagonals: Floats,
) -> None:
    factor, inverse, solution, diagonal = squares[0], squares[1], columns[0], columns[1]
    k = targets.shape[1]
    for first in range(0, len(matrices), LANES):
        _interleave(matrices, first, factor[:k])
        for lane in range(LANES):
            for j in range(k):
                factor[k, j, lane] = targets[min(first + lane, len(targets) - 1), j]
        _factorise(factor, ridge)
        # Row j of `inverse` is column j of the factor's inverse.
        for j in range(k):
            write(inverse, (j, j), read(factor, (j, j)))
            for i in range(j + 1, k):
                entry = splat(0.0) - _dot(factor, i, inverse, j, j, i)
                write(inverse, (j, i), entry * read(factor, (i, i)))
            write(diagonal, j, _dot(inverse, j, inverse, j, j, k))
        for i in range(k - 1, -1, -1):
            rest = read(factor, (k, i))
            for j in range(i + 1, k):
                rest -= read(factor, (j, i)) * read(solution, j)
            write(solution, i, rest * read(factor, (i, i)))
        for lane in range(min(LANES, len(matrices) - first)):
            for j in range(k):
                solutions[first + lane, j] = solution[j, lane]
                diagonals[first + lane, j] = diagonal[j, lane]


@inlined
def _factorise(a: Floats, ridge: float) -> None:
    """Cholesky's factor in place, with reciprocals on its diagonal. An extra row is solved for."""
    least = splat(ridge)
    for j in range(a.shape[1]):
        pivot = read(a, (j, j)) - _dot(a, j, a, j, 0, j) + least
        reciprocal = splat(1.0) / square_root(choose(below(pivot, least), least, pivot))
        write(a, (j, j), reciprocal)
        for i in range(j + 1, len(a)):
            write(a, (i, j), (read(a, (i, j)) - _dot(a, i, a, j, 0, j)) * reciprocal)
