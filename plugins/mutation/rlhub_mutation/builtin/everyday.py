"""Times, prices and rules."""


def is_leap_year(year: int) -> bool:
    """Every fourth year is, but of the centuries only every fourth."""
    return year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)


assert is_leap_year(2000) is True
assert is_leap_year(1900) is False
assert is_leap_year(2024) is True
assert is_leap_year(2023) is False
assert is_leap_year(2100) is False


def days_in_month(month: int, leap: bool) -> int:
    """The length of a month, from 1 for January."""
    if month == 2:
        return 29 if leap else 28
    return 30 if month in (4, 6, 9, 11) else 31


assert days_in_month(4, False) == 30
assert days_in_month(2, True) == 29
assert days_in_month(2, False) == 28
assert days_in_month(1, True) == 31
assert days_in_month(11, False) == 30
assert days_in_month(9, True) == 30


def clock_time(minutes: int) -> str:
    """The time as HH:MM, this many minutes after midnight. It wraps around each day."""
    return f"{minutes // 60 % 24:02}:{minutes % 60:02}"


assert clock_time(1500) == "01:00"
assert clock_time(1439) == "23:59"
assert clock_time(75) == "01:15"
assert clock_time(0) == "00:00"
assert clock_time(600) == "10:00"


def to_seconds(time: str) -> int:
    """The seconds in a time written H:MM:SS."""
    hours, minutes, seconds = map(int, time.split(":"))
    return hours * 3600 + minutes * 60 + seconds


assert to_seconds("1:02:03") == 3723
assert to_seconds("0:00:00") == 0
assert to_seconds("0:10:00") == 600
assert to_seconds("2:00:59") == 7259


def twelve_hour(hour: int) -> str:
    """An hour from 0 to 23, written like 12am, 9am, 12pm or 5pm."""
    return str(hour % 12 or 12) + ("am" if hour < 12 else "pm")


assert twelve_hour(12) == "12pm"
assert twelve_hour(11) == "11am"
assert twelve_hour(17) == "5pm"
assert twelve_hour(0) == "12am"
assert twelve_hour(23) == "11pm"


def quarter(month: int) -> int:
    """The quarter of a month from 1 to 12. Any other month is a ValueError."""
    if not 1 <= month <= 12:
        raise ValueError(month)
    return (month - 1) // 3 + 1


assert quarter(12) == 4
assert quarter(1) == 1
assert quarter(3) == 1
assert quarter(4) == 2
assert quarter(8) == 3


def letter_grade(score: int) -> str:
    """A from 90, B from 75, C from 60, and F below that."""
    if score >= 90:
        return "A"
    if score >= 75:
        return "B"
    return "C" if score >= 60 else "F"


assert letter_grade(60) == "C"
assert letter_grade(90) == "A"
assert letter_grade(75) == "B"
assert letter_grade(59) == "F"
assert letter_grade(89) == "B"
assert letter_grade(74) == "C"


def ticket_price(age: int) -> int:
    """Free under 3, then 5 under 18, then 12, and 8 from 65."""
    if age < 3:
        return 0
    if age < 18:
        return 5
    return 8 if age >= 65 else 12


assert ticket_price(18) == 12
assert ticket_price(3) == 5
assert ticket_price(2) == 0
assert ticket_price(65) == 8
assert ticket_price(17) == 5
assert ticket_price(64) == 12


def weekly_pay(hours: int, rate: int) -> int:
    """Hours beyond 40 are paid double."""
    return (hours + max(0, hours - 40)) * rate


assert weekly_pay(45, 10) == 500
assert weekly_pay(0, 9) == 0
assert weekly_pay(40, 10) == 400
assert weekly_pay(12, 3) == 36


def shipping_cost(total: int, express: bool) -> int:
    """Shipping costs 4, or nothing from a total of 50. Express adds 6 either way."""
    cost = 0 if total >= 50 else 4
    return cost + 6 if express else cost


assert shipping_cost(10, True) == 10
assert shipping_cost(50, False) == 0
assert shipping_cost(49, False) == 4
assert shipping_cost(80, True) == 6


def discounted(cents: int, percent: int) -> int:
    """The price after a discount, which is rounded down to whole cents."""
    return cents - cents * percent // 100


assert discounted(1000, 25) == 750
assert discounted(99, 10) == 90
assert discounted(500, 0) == 500
assert discounted(500, 100) == 0


def count_coins(cents: int) -> int:
    """The fewest coins of 25, 10, 5 and 1 that make this amount."""
    coins = 0
    for size in (25, 10, 5, 1):
        coins += cents // size
        cents %= size
    return coins


assert count_coins(41) == 4
assert count_coins(0) == 0
assert count_coins(25) == 1
assert count_coins(99) == 9
assert count_coins(9) == 5


def split_bill(cents: int, people: int) -> list[int]:
    """Shares that differ by at most one cent, the larger ones first."""
    return [cents // people + (place < cents % people) for place in range(people)]


assert split_bill(10, 3) == [4, 3, 3]
assert split_bill(9, 3) == [3, 3, 3]
assert split_bill(1, 2) == [1, 0]
assert split_bill(7, 1) == [7]


def parking_fee(minutes: int) -> int:
    """Up to 15 minutes are free. Otherwise each hour begun costs 3, up to 20 in all."""
    if minutes <= 15:
        return 0
    return min(20, 3 * ((minutes + 59) // 60))


assert parking_fee(61) == 6
assert parking_fee(15) == 0
assert parking_fee(60) == 3
assert parking_fee(600) == 20
assert parking_fee(16) == 3


def to_fahrenheit(celsius: int) -> int:
    """Converts a temperature, and rounds down."""
    return celsius * 9 // 5 + 32


assert to_fahrenheit(37) == 98
assert to_fahrenheit(100) == 212
assert to_fahrenheit(0) == 32
assert to_fahrenheit(-40) == -40


def league_points(results: str) -> int:
    """3 for each W, 1 for each D, and nothing for an L."""
    return 3 * results.count("W") + results.count("D")


assert league_points("WWD") == 7
assert league_points("") == 0
assert league_points("LLL") == 0
assert league_points("DDLW") == 5


def beats(first: str, second: str) -> bool:
    """Whether the first hand wins at rock, paper, scissors."""
    return {"rock": "scissors", "paper": "rock", "scissors": "paper"}[first] == second


assert beats("rock", "scissors") is True
assert beats("paper", "rock") is True
assert beats("scissors", "paper") is True
assert beats("rock", "rock") is False
assert beats("rock", "paper") is False


def hand_value(cards: list[int]) -> int:
    """The cards' sum. One ace, written 1, counts as 11 if that keeps the sum within 21."""
    total = sum(cards)
    return total + 10 if 1 in cards and total <= 11 else total


assert hand_value([1, 10]) == 21
assert hand_value([1, 5, 6]) == 12
assert hand_value([2, 3]) == 5
assert hand_value([]) == 0
assert hand_value([1, 1]) == 12


def page_range(page: int, size: int, total: int) -> tuple[int, int]:
    """The first and last item on a page, all counted from 1."""
    return (page - 1) * size + 1, min(page * size, total)


assert page_range(3, 10, 25) == (21, 25)
assert page_range(1, 10, 25) == (1, 10)
assert page_range(2, 5, 10) == (6, 10)
assert page_range(1, 4, 1) == (1, 1)


def size_label(count: int) -> str:
    """Bytes as B, or from 1024 as whole KB, or from 1024 KB as whole MB, rounded down."""
    if count < 1024:
        return f"{count} B"
    count //= 1024
    return f"{count} KB" if count < 1024 else f"{count // 1024} MB"


assert size_label(1048576) == "1 MB"
assert size_label(1023) == "1023 B"
assert size_label(1024) == "1 KB"
assert size_label(0) == "0 B"
assert size_label(5000) == "4 KB"


def is_newer(a: str, b: str) -> bool:
    """Whether version a comes after version b. Both are numbers joined by dots."""
    return [int(part) for part in a.split(".")] > [int(part) for part in b.split(".")]


assert is_newer("1.2", "1.2") is False
assert is_newer("1.10", "1.9") is True
assert is_newer("0.9", "1.0") is False
assert is_newer("2.0.1", "2.0") is True


def retry_delay(attempt: int) -> int:
    """1 second before the first attempt, and twice as long for each further one, up to 60."""
    return min(60, 2 ** (attempt - 1))


assert retry_delay(4) == 8
assert retry_delay(7) == 60
assert retry_delay(1) == 1
assert retry_delay(6) == 32
assert retry_delay(20) == 60
