"""Lists."""


def chunks(items: list[int], size: int) -> list[list[int]]:
    """Cuts the list into pieces of this size. The last may be shorter."""
    return [items[start : start + size] for start in range(0, len(items), size)]


assert chunks([1, 2, 3, 4, 5], 2) == [[1, 2], [3, 4], [5]]
assert chunks([], 3) == []
assert chunks([1, 2], 2) == [[1, 2]]
assert chunks([7], 4) == [[7]]
assert chunks([1, 2, 3], 1) == [[1], [2], [3]]


def rotate_left(items: list[int], steps: int) -> list[int]:
    """Moves the first item to the end, this many times."""
    if not items:
        return []
    cut = steps % len(items)
    return items[cut:] + items[:cut]


assert rotate_left([1, 2, 3], 1) == [2, 3, 1]
assert rotate_left([], 2) == []
assert rotate_left([1, 2, 3], 5) == [3, 1, 2]
assert rotate_left([4, 5], 0) == [4, 5]
assert rotate_left([1, 2, 3, 4], 4) == [1, 2, 3, 4]


def differences(items: list[int]) -> list[int]:
    """Each item less the one before it."""
    return [items[place] - items[place - 1] for place in range(1, len(items))]


assert differences([1, 4, 9]) == [3, 5]
assert differences([]) == []
assert differences([5]) == []
assert differences([3, 3, 1, 8]) == [0, -2, 7]


def running_total(items: list[int]) -> list[int]:
    """The sum so far at each item."""
    total, result = 0, []
    for item in items:
        total += item
        result.append(total)
    return result


assert running_total([1, 2, 3]) == [1, 3, 6]
assert running_total([]) == []
assert running_total([5]) == [5]
assert running_total([4, -4, 2]) == [4, 0, 2]


def runner_up(items: list[int]) -> int | None:
    """The second largest distinct value, or None."""
    distinct = sorted(set(items))
    return distinct[-2] if len(distinct) > 1 else None


assert runner_up([3, 9, 5]) == 5
assert runner_up([4, 4]) is None
assert runner_up([1, 2]) == 1
assert runner_up([]) is None
assert runner_up([7, 7, 2, 6, 1]) == 6


def count_peaks(items: list[int]) -> int:
    """How many items are greater than both their neighbours."""
    return sum(items[i - 1] < items[i] > items[i + 1] for i in range(1, len(items) - 1))


assert count_peaks([1, 3, 2, 4, 1]) == 2
assert count_peaks([2, 2, 1]) == 0
assert count_peaks([1, 2, 3]) == 0
assert count_peaks([1, 2, 2]) == 0
assert count_peaks([]) == 0
assert count_peaks([5, 1, 5]) == 0


def longest_streak(items: list[int]) -> int:
    """The length of the longest run of equal neighbours."""
    best = run = 0
    for place, item in enumerate(items):
        run = run + 1 if place and item == items[place - 1] else 1
        best = max(best, run)
    return best


assert longest_streak([1, 1, 2, 2, 2]) == 3
assert longest_streak([]) == 0
assert longest_streak([4]) == 1
assert longest_streak([1, 2, 1]) == 1
assert longest_streak([3, 3, 3, 1, 3]) == 3


def zeros_last(items: list[int]) -> list[int]:
    """Moves the zeros to the end, and keeps the order of the rest."""
    others = [item for item in items if item != 0]
    return others + [0] * (len(items) - len(others))


assert zeros_last([0, 1, 0, 3]) == [1, 3, 0, 0]
assert zeros_last([]) == []
assert zeros_last([2, 1]) == [2, 1]
assert zeros_last([0, 0]) == [0, 0]
assert zeros_last([-1, 0, 5]) == [-1, 5, 0]


def missing_number(items: list[int]) -> int:
    """The one number from 0 to len(items) that the list lacks."""
    n = len(items)
    return n * (n + 1) // 2 - sum(items)


assert missing_number([3, 0, 1]) == 2
assert missing_number([]) == 0
assert missing_number([0, 1]) == 2
assert missing_number([1]) == 0
assert missing_number([4, 2, 1, 0, 5]) == 3


def best_profit(prices: list[int]) -> int:
    """The most to be gained by buying once and selling later, or 0."""
    best = 0
    for day in range(1, len(prices)):
        best = max(best, prices[day] - min(prices[:day]))
    return best


assert best_profit([5, 4, 3]) == 0
assert best_profit([1, 9]) == 8
assert best_profit([7, 1, 5, 3, 6]) == 5
assert best_profit([]) == 0
assert best_profit([2, 2]) == 0


def weave(a: list[int], b: list[int]) -> list[int]:
    """Takes items from a and b in turn, and then the rest of the longer one."""
    result = []
    for place in range(max(len(a), len(b))):
        result += a[place : place + 1] + b[place : place + 1]
    return result


assert weave([1, 2], [8, 9]) == [1, 8, 2, 9]
assert weave([1], [7, 8, 9]) == [1, 7, 8, 9]
assert weave([], []) == []
assert weave([1, 2, 3], []) == [1, 2, 3]


def index_of_largest(items: list[int]) -> int:
    """Where the largest item first stands, or -1 in an empty list."""
    best = -1
    for place, item in enumerate(items):
        if best < 0 or item > items[best]:
            best = place
    return best


assert index_of_largest([5, 5]) == 0
assert index_of_largest([]) == -1
assert index_of_largest([3, 9, 2]) == 1
assert index_of_largest([8, 1, 2]) == 0
assert index_of_largest([1, 2, 3]) == 2


def insertion_point(items: list[int], value: int) -> int:
    """The first index in a sorted list whose item is at least the value, or the list's length."""
    low, high = 0, len(items)
    while low < high:
        half = (low + high) // 2
        if items[half] < value:
            low = half + 1
        else:
            high = half
    return low


assert insertion_point([1, 3, 5], 3) == 1
assert insertion_point([], 2) == 0
assert insertion_point([1, 3, 5], 6) == 3
assert insertion_point([2, 2, 2], 2) == 0
assert insertion_point([1, 3, 5, 7, 9], 4) == 2


def window_sums(items: list[int], width: int) -> list[int]:
    """The sum of each stretch of width >= 1 neighbours."""
    return [sum(items[start : start + width]) for start in range(len(items) - width + 1)]


assert window_sums([1, 2, 3, 4], 2) == [3, 5, 7]
assert window_sums([1, 2], 3) == []
assert window_sums([5], 1) == [5]
assert window_sums([2, 4, 6], 3) == [12]


def majority(items: list[int]) -> int | None:
    """The value that fills more than half of the list, or None."""
    for item in items:
        if 2 * items.count(item) > len(items):
            return item
    return None


assert majority([2, 1, 2]) == 2
assert majority([1, 2]) is None
assert majority([]) is None
assert majority([7]) == 7
assert majority([1, 3, 3, 2, 4]) is None


def count_inversions(items: list[int]) -> int:
    """How many pairs stand with the larger one first."""
    return sum(item > later for place, item in enumerate(items) for later in items[place + 1 :])


assert count_inversions([4, 3, 2, 1]) == 6
assert count_inversions([2, 2]) == 0
assert count_inversions([3, 1, 2]) == 2
assert count_inversions([1, 2, 3]) == 0
assert count_inversions([]) == 0


def trim_zeros(items: list[int]) -> list[int]:
    """Drops the zeros at both ends."""
    start, end = 0, len(items)
    while start < end and items[start] == 0:
        start += 1
    while end > start and items[end - 1] == 0:
        end -= 1
    return items[start:end]


assert trim_zeros([0, 1, 0, 2, 0]) == [1, 0, 2]
assert trim_zeros([]) == []
assert trim_zeros([3]) == [3]
assert trim_zeros([0, 0]) == []
assert trim_zeros([0, 0, 5, 6]) == [5, 6]


def balance_index(items: list[int]) -> int:
    """The first index with equal sums to its left and right, or -1."""
    for place in range(len(items)):
        if sum(items[:place]) == sum(items[place + 1 :]):
            return place
    return -1


assert balance_index([1, 2]) == -1
assert balance_index([1, 5, 1]) == 1
assert balance_index([]) == -1
assert balance_index([9]) == 0
assert balance_index([2, 3, 7, 5]) == 2


def ranks(scores: list[int]) -> list[int]:
    """Each score's place, from 1 for the highest. Equal scores share the better place."""
    return [1 + sum(other > score for other in scores) for score in scores]


assert ranks([10, 30, 20]) == [3, 1, 2]
assert ranks([5, 5, 1]) == [1, 1, 3]
assert ranks([]) == []
assert ranks([7]) == [1]


def swap_pairs(items: list[int]) -> list[int]:
    """Swaps the first item with the second, the third with the fourth, and so on."""
    result = items[:]
    for place in range(0, len(items) - 1, 2):
        result[place], result[place + 1] = items[place + 1], items[place]
    return result


assert swap_pairs([1, 2, 3, 4]) == [2, 1, 4, 3]
assert swap_pairs([1, 2, 3]) == [2, 1, 3]
assert swap_pairs([]) == []
assert swap_pairs([9]) == [9]
assert swap_pairs([5, 6]) == [6, 5]


def spread(items: list[int]) -> int:
    """The largest item less the smallest, or 0 for an empty list."""
    return max(items) - min(items) if items else 0


assert spread([]) == 0
assert spread([4, 9, 2]) == 7
assert spread([3]) == 0
assert spread([-5, 5]) == 10


def alternating_sum(items: list[int]) -> int:
    """The first item, less the second, plus the third, and so on."""
    return sum(items[::2]) - sum(items[1::2])


assert alternating_sum([1, 2, 3, 10]) == -8
assert alternating_sum([5, 3, 8]) == 10
assert alternating_sum([]) == 0
assert alternating_sum([4]) == 4


def take_until_negative(items: list[int]) -> list[int]:
    """The items before the first negative one."""
    result = []
    for item in items:
        if item < 0:
            break
        result.append(item)
    return result


assert take_until_negative([3, 0, -1, 4]) == [3, 0]
assert take_until_negative([]) == []
assert take_until_negative([-2, 5]) == []
assert take_until_negative([1, 2]) == [1, 2]
