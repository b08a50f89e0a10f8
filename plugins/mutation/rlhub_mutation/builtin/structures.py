"""Grids, intervals and mappings."""


def manhattan(a: tuple[int, int], b: tuple[int, int]) -> int:
    """The distance between two points along the grid."""
    return abs(a[0] - b[0]) + abs(a[1] - b[1])


assert manhattan((1, 2), (4, 7)) == 8
assert manhattan((0, 0), (0, 0)) == 0
assert manhattan((-1, 5), (2, 1)) == 7
assert manhattan((3, 3), (3, 9)) == 6


def quadrant(x: int, y: int) -> int:
    """1 to 4, anticlockwise from the upper right, or 0 on an axis."""
    if x == 0 or y == 0:
        return 0
    if y > 0:
        return 1 if x > 0 else 2
    return 4 if x > 0 else 3


assert quadrant(1, 1) == 1
assert quadrant(1, -1) == 4
assert quadrant(0, 5) == 0
assert quadrant(-1, 1) == 2
assert quadrant(-2, -3) == 3
assert quadrant(4, 0) == 0


def triangle_kind(a: int, b: int, c: int) -> str:
    """One of "equilateral", "isosceles" and "scalene", or "none" if the sides enclose nothing."""
    if 2 * max(a, b, c) >= a + b + c:
        return "none"
    return ["equilateral", "isosceles", "scalene"][len({a, b, c}) - 1]


assert triangle_kind(3, 3, 3) == "equilateral"
assert triangle_kind(1, 2, 3) == "none"
assert triangle_kind(3, 4, 5) == "scalene"
assert triangle_kind(2, 2, 3) == "isosceles"
assert triangle_kind(1, 1, 9) == "none"


def overlap(a: tuple[int, int], b: tuple[int, int]) -> int:
    """The length that two intervals share."""
    return max(0, min(a[1], b[1]) - max(a[0], b[0]))


assert overlap((1, 5), (3, 9)) == 2
assert overlap((1, 2), (4, 6)) == 0
assert overlap((0, 10), (2, 3)) == 1
assert overlap((1, 3), (3, 4)) == 0
assert overlap((6, 9), (2, 8)) == 2


def merge_intervals(intervals: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Joins the intervals that touch or overlap, and sorts them."""
    merged: list[tuple[int, int]] = []
    for start, end in sorted(intervals):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged


assert merge_intervals([(1, 3), (3, 5)]) == [(1, 5)]
assert merge_intervals([(0, 1), (4, 6), (5, 7)]) == [(0, 1), (4, 7)]
assert merge_intervals([(1, 9), (2, 3)]) == [(1, 9)]
assert merge_intervals([]) == []
assert merge_intervals([(6, 8), (1, 2)]) == [(1, 2), (6, 8)]


def final_position(moves: str) -> tuple[int, int]:
    """Where the moves U, D, L and R lead from (0, 0). R raises x, and U raises y."""
    return moves.count("R") - moves.count("L"), moves.count("U") - moves.count("D")


assert final_position("LDD") == (-1, -2)
assert final_position("RRU") == (2, 1)
assert final_position("") == (0, 0)
assert final_position("UDLR") == (0, 0)


def turn(direction: str, quarters: int) -> str:
    """Which of N, E, S and W one faces after this many quarter turns to the right."""
    return "NESW"[("NESW".index(direction) + quarters) % 4]


assert turn("W", 1) == "N"
assert turn("N", 1) == "E"
assert turn("S", 0) == "S"
assert turn("E", -2) == "W"
assert turn("E", 6) == "W"


def is_knight_move(a: tuple[int, int], b: tuple[int, int]) -> bool:
    """Whether the squares are two apart one way and one apart the other."""
    return abs((a[0] - b[0]) * (a[1] - b[1])) == 2


assert is_knight_move((3, 5), (5, 4)) is True
assert is_knight_move((0, 0), (1, 2)) is True
assert is_knight_move((1, 1), (2, 2)) is False
assert is_knight_move((4, 4), (4, 6)) is False


def count_neighbours(row: int, column: int, size: int) -> int:
    """How many cells share a side with this one in a square grid. Rows and columns count from 0."""
    return (row > 0) + (row < size - 1) + (column > 0) + (column < size - 1)


assert count_neighbours(0, 0, 1) == 0
assert count_neighbours(1, 1, 3) == 4
assert count_neighbours(0, 0, 3) == 2
assert count_neighbours(2, 1, 3) == 3
assert count_neighbours(1, 2, 3) == 3


def diagonal_sum(grid: list[list[int]]) -> int:
    """The sum along both diagonals of a square grid. The centre counts once."""
    last = len(grid) - 1
    return sum(grid[i][j] for i in range(len(grid)) for j in {i, last - i})


assert diagonal_sum([[1, 2], [3, 4]]) == 10
assert diagonal_sum([[5]]) == 5
assert diagonal_sum([]) == 0
assert diagonal_sum([[1, 2, 3], [4, 5, 6], [7, 8, 10]]) == 26


def rotate_grid(grid: list[list[int]]) -> list[list[int]]:
    """Turns a grid a quarter to the right."""
    return [list(row) for row in zip(*grid[::-1], strict=True)]


assert rotate_grid([[1, 2], [3, 4]]) == [[3, 1], [4, 2]]
assert rotate_grid([[1, 2, 3]]) == [[1], [2], [3]]
assert rotate_grid([]) == []
assert rotate_grid([[1], [2], [3]]) == [[3, 2, 1]]


def identity_grid(size: int) -> list[list[int]]:
    """A square grid with ones on the main diagonal and zeros elsewhere."""
    return [[1 if row == column else 0 for column in range(size)] for row in range(size)]


assert identity_grid(2) == [[1, 0], [0, 1]]
assert identity_grid(1) == [[1]]
assert identity_grid(0) == []
assert identity_grid(3) == [[1, 0, 0], [0, 1, 0], [0, 0, 1]]


def pascal_row(n: int) -> list[int]:
    """Row n >= 0 of Pascal's triangle."""
    row = [1]
    for k in range(n):
        row.append(row[-1] * (n - k) // (k + 1))
    return row


assert pascal_row(4) == [1, 4, 6, 4, 1]
assert pascal_row(0) == [1]
assert pascal_row(1) == [1, 1]
assert pascal_row(5) == [1, 5, 10, 10, 5, 1]


def border_cells(width: int, height: int) -> int:
    """How many cells of a grid lie on its edge. Both sizes are at least 1."""
    return width * height - max(0, width - 2) * max(0, height - 2)


assert border_cells(4, 5) == 14
assert border_cells(6, 1) == 6
assert border_cells(2, 7) == 14
assert border_cells(1, 1) == 1
assert border_cells(3, 3) == 8


def word_counts(text: str) -> dict[str, int]:
    """How often each word occurs, in lower case."""
    counts: dict[str, int] = {}
    for word in text.lower().split():
        counts[word] = counts.get(word, 0) + 1
    return counts


assert word_counts("a b A") == {"a": 2, "b": 1}
assert word_counts("") == {}
assert word_counts("one") == {"one": 1}
assert word_counts("x x x y") == {"x": 3, "y": 1}


def add_stock(a: dict[str, int], b: dict[str, int]) -> dict[str, int]:
    """Adds two stocks, and leaves out what is not above zero."""
    totals = {name: a.get(name, 0) + b.get(name, 0) for name in a | b}
    return {name: count for name, count in totals.items() if count > 0}


assert add_stock({"x": 1}, {"x": 2, "y": 1}) == {"x": 3, "y": 1}
assert add_stock({"x": 2}, {"x": -2}) == {}
assert add_stock({"z": 4}, {}) == {"z": 4}
assert add_stock({}, {}) == {}


def changed_keys(old: dict[str, int], new: dict[str, int]) -> list[str]:
    """The keys that were added, removed or given another value, in order."""
    return sorted(key for key in old | new if old.get(key) != new.get(key))


assert changed_keys({"a": 1, "b": 2}, {"a": 1, "b": 3}) == ["b"]
assert changed_keys({}, {}) == []
assert changed_keys({"a": 1}, {"c": 1}) == ["a", "c"]
assert changed_keys({"a": 1}, {"a": 1}) == []


def parse_query(query: str) -> dict[str, str]:
    """Reads key=value pairs joined by &. A part without = is skipped."""
    pairs = [part.split("=", 1) for part in query.split("&") if "=" in part]
    return {pair[0]: pair[1] for pair in pairs}


assert parse_query("x=1=2") == {"x": "1=2"}
assert parse_query("") == {}
assert parse_query("a=1&b=2") == {"a": "1", "b": "2"}
assert parse_query("flag&k=v") == {"k": "v"}


def histogram(values: list[int], width: int) -> dict[int, int]:
    """How many values fall in each bin of this width, by the bin's start."""
    bins: dict[int, int] = {}
    for value in values:
        start = value - value % width
        bins[start] = bins.get(start, 0) + 1
    return bins


assert histogram([1, 4, 12], 10) == {0: 2, 10: 1}
assert histogram([], 5) == {}
assert histogram([5], 5) == {5: 1}
assert histogram([-1, 0], 2) == {-2: 1, 0: 1}


def chain_length(links: dict[str, str], start: str) -> int:
    """How many different names one meets by following the links from start, itself included."""
    seen = {start}
    while start in links and links[start] not in seen:
        start = links[start]
        seen.add(start)
    return len(seen)


assert chain_length({"a": "b", "b": "c"}, "a") == 3
assert chain_length({}, "a") == 1
assert chain_length({"a": "b", "b": "a"}, "a") == 2
assert chain_length({"a": "b"}, "b") == 1


def evaluate_postfix(tokens: str) -> int:
    """The value of a postfix expression of numbers, + and *, with spaces between them."""
    stack: list[int] = []
    for token in tokens.split():
        if token == "+":
            stack.append(stack.pop() + stack.pop())
        elif token == "*":
            stack.append(stack.pop() * stack.pop())
        else:
            stack.append(int(token))
    return stack[-1]


assert evaluate_postfix("2 3 4 * +") == 14
assert evaluate_postfix("2 3 +") == 5
assert evaluate_postfix("7") == 7
assert evaluate_postfix("1 2 + 5 *") == 15


def simplify_path(path: str) -> str:
    """Resolves . and .. in an absolute path, and drops extra slashes."""
    parts: list[str] = []
    for part in path.split("/"):
        if part == "..":
            parts = parts[:-1]
        elif part and part != ".":
            parts.append(part)
    return "/" + "/".join(parts)


assert simplify_path("/x/y/z/..") == "/x/y"
assert simplify_path("/a/./b//") == "/a/b"
assert simplify_path("/a/b/../c") == "/a/c"
assert simplify_path("/") == "/"
assert simplify_path("/..") == "/"
