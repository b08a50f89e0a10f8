"""Whole numbers."""


def clamp(value: int, low: int, high: int) -> int:
    """The value, moved into the range from low to high."""
    if value < low:
        return low
    return high if value > high else value


assert clamp(5, 1, 9) == 5
assert clamp(-2, 1, 9) == 1
assert clamp(12, 1, 9) == 9
assert clamp(1, 1, 9) == 1
assert clamp(9, 1, 9) == 9
assert clamp(0, -3, -1) == -1


def sign(n: int) -> int:
    """1 for a positive number, -1 for a negative one, and 0 for zero."""
    if n > 0:
        return 1
    return -1 if n < 0 else 0


assert sign(0) == 0
assert sign(1) == 1
assert sign(-1) == -1
assert sign(40) == 1
assert sign(-17) == -1


def digital_root(n: int) -> int:
    """Adds up the digits of n >= 0 again and again, until one digit is left."""
    while n > 9:
        n = n // 10 + n % 10
    return n


assert digital_root(38) == 2
assert digital_root(9) == 9
assert digital_root(10) == 1
assert digital_root(0) == 0
assert digital_root(9875) == 2
assert digital_root(199) == 1


def count_divisors(n: int) -> int:
    """How many positive numbers divide n >= 1."""
    return sum(1 for d in range(1, n + 1) if n % d == 0)


assert count_divisors(1) == 1
assert count_divisors(12) == 6
assert count_divisors(7) == 2
assert count_divisors(36) == 9
assert count_divisors(2) == 2


def ceil_divide(a: int, b: int) -> int:
    """a divided by b > 0, rounded up."""
    return (a + b - 1) // b


assert ceil_divide(8, 2) == 4
assert ceil_divide(7, 2) == 4
assert ceil_divide(0, 5) == 0
assert ceil_divide(1, 5) == 1
assert ceil_divide(-7, 2) == -3
assert ceil_divide(21, 10) == 3


def triangle_number(n: int) -> int:
    """The sum of the numbers from 1 to n >= 0."""
    return n * (n + 1) // 2


assert triangle_number(4) == 10
assert triangle_number(0) == 0
assert triangle_number(1) == 1
assert triangle_number(10) == 55
assert triangle_number(7) == 28


def is_power_of_two(n: int) -> bool:
    """Whether n is 1, 2, 4, 8 and so on."""
    return n > 0 and n & (n - 1) == 0


assert is_power_of_two(1) is True
assert is_power_of_two(0) is False
assert is_power_of_two(8) is True
assert is_power_of_two(6) is False
assert is_power_of_two(-4) is False
assert is_power_of_two(2) is True


def reverse_number(n: int) -> int:
    """The digits of n >= 0 in reverse order, as a number."""
    result = 0
    while n > 0:
        result = result * 10 + n % 10
        n //= 10
    return result


assert reverse_number(123) == 321
assert reverse_number(0) == 0
assert reverse_number(100) == 1
assert reverse_number(7) == 7
assert reverse_number(9051) == 1509


def collatz_steps(n: int) -> int:
    """How many steps take n >= 1 to 1, if a step halves an even number and turns an odd one into 3n + 1."""
    steps = 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


assert collatz_steps(3) == 7
assert collatz_steps(1) == 0
assert collatz_steps(4) == 2
assert collatz_steps(6) == 8
assert collatz_steps(7) == 16


def integer_root(n: int) -> int:
    """The largest number whose square is at most n >= 0."""
    root = 0
    while (root + 1) ** 2 <= n:
        root += 1
    return root


assert integer_root(16) == 4
assert integer_root(15) == 3
assert integer_root(0) == 0
assert integer_root(1) == 1
assert integer_root(99) == 9


def trailing_zeros(n: int) -> int:
    """How many zeros the factorial of n >= 0 ends in."""
    zeros = 0
    while n >= 5:
        n //= 5
        zeros += n
    return zeros


assert trailing_zeros(25) == 6
assert trailing_zeros(14) == 2
assert trailing_zeros(5) == 1
assert trailing_zeros(4) == 0
assert trailing_zeros(100) == 24
assert trailing_zeros(0) == 0


def round_to_multiple(n: int, step: int) -> int:
    """The multiple of step > 0 that is nearest to n. A tie goes up."""
    return (2 * n + step) // (2 * step) * step


assert round_to_multiple(14, 5) == 15
assert round_to_multiple(12, 5) == 10
assert round_to_multiple(15, 10) == 20
assert round_to_multiple(0, 3) == 0
assert round_to_multiple(-7, 5) == -5
assert round_to_multiple(44, 10) == 40


def count_one_bits(n: int) -> int:
    """How many ones n >= 0 has in binary."""
    ones = 0
    while n:
        ones += n & 1
        n >>= 1
    return ones


assert count_one_bits(7) == 3
assert count_one_bits(0) == 0
assert count_one_bits(8) == 1
assert count_one_bits(10) == 2
assert count_one_bits(255) == 8


def is_perfect(n: int) -> bool:
    """Whether n is positive and the sum of its smaller divisors."""
    return n > 1 and sum(d for d in range(1, n) if n % d == 0) == n


assert is_perfect(6) is True
assert is_perfect(12) is False
assert is_perfect(1) is False
assert is_perfect(28) is True
assert is_perfect(0) is False
assert is_perfect(8) is False


def next_even(n: int) -> int:
    """The smallest even number above n."""
    return n + 2 if n % 2 == 0 else n + 1


assert next_even(4) == 6
assert next_even(7) == 8
assert next_even(0) == 2
assert next_even(-3) == -2
assert next_even(9) == 10


def ring_distance(a: int, b: int, size: int) -> int:
    """The fewest steps between two places on a ring of this size, in either direction."""
    gap = (a - b) % size
    return min(gap, size - gap)


assert ring_distance(1, 9, 10) == 2
assert ring_distance(2, 5, 10) == 3
assert ring_distance(3, 3, 8) == 0
assert ring_distance(0, 4, 8) == 4
assert ring_distance(7, 5, 12) == 2


def count_multiples(low: int, high: int, k: int) -> int:
    """How many multiples of k > 0 lie from low to high, both included."""
    if low > high:
        return 0
    return high // k - (low - 1) // k


assert count_multiples(6, 6, 3) == 1
assert count_multiples(9, 2, 1) == 0
assert count_multiples(1, 10, 3) == 3
assert count_multiples(7, 8, 3) == 0
assert count_multiples(-4, 4, 2) == 5


def choose_two(n: int) -> int:
    """How many pairs n things make. Fewer than two make none."""
    return 0 if n < 2 else n * (n - 1) // 2


assert choose_two(2) == 1
assert choose_two(1) == 0
assert choose_two(5) == 10
assert choose_two(-3) == 0
assert choose_two(10) == 45


def largest_digit(n: int) -> int:
    """The largest digit of n, whatever its sign."""
    n, best = abs(n), 0
    while n > 0:
        best = max(best, n % 10)
        n //= 10
    return best


assert largest_digit(382) == 8
assert largest_digit(0) == 0
assert largest_digit(10) == 1
assert largest_digit(-95) == 9
assert largest_digit(1207) == 7


def stair_ways(n: int) -> int:
    """In how many ways n >= 0 stairs can be climbed, one or two at a time."""
    now, following = 1, 1
    for _ in range(n):
        now, following = following, now + following
    return now


assert stair_ways(4) == 5
assert stair_ways(0) == 1
assert stair_ways(1) == 1
assert stair_ways(2) == 2
assert stair_ways(7) == 21


def middle_of_three(a: int, b: int, c: int) -> int:
    """The number that is neither the least nor the greatest."""
    return a + b + c - min(a, b, c) - max(a, b, c)


assert middle_of_three(1, 2, 3) == 2
assert middle_of_three(9, 4, 6) == 6
assert middle_of_three(5, 5, 1) == 5
assert middle_of_three(-1, 7, -8) == -1
assert middle_of_three(2, 2, 2) == 2


def luhn_valid(number: int) -> bool:
    """Whether the digits sum to a multiple of 10, with each second one from the right doubled (less 9 if over 9)."""
    total = 0
    for place, digit in enumerate(reversed(str(number))):
        value = int(digit) * (2 if place % 2 else 1)
        total += value - 9 if value > 9 else value
    return total % 10 == 0


assert luhn_valid(59) is True
assert luhn_valid(1230) is True
assert luhn_valid(18) is True
assert luhn_valid(19) is False
assert luhn_valid(0) is True
assert luhn_valid(4993) is False
