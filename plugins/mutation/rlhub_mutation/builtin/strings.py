"""Strings."""


def initials(name: str) -> str:
    """The first letter of each word, as a capital with a full stop."""
    return "".join(word[0].upper() + "." for word in name.split())


assert initials("north sea") == "N.S."
assert initials("") == ""
assert initials("x") == "X."
assert initials("  very  Long name ") == "V.L.N."


def shorten(text: str, width: int) -> str:
    """The text, or if it is longer than width >= 3, its start and three dots in exactly that width."""
    if len(text) <= width:
        return text
    return text[: width - 3] + "..."


assert shorten("hello world", 8) == "hello..."
assert shorten("hello", 5) == "hello"
assert shorten("hello!", 5) == "he..."
assert shorten("", 3) == ""
assert shorten("abcd", 3) == "..."


def mask(card: str) -> str:
    """Replaces all but the last four characters with stars."""
    return "*" * (len(card) - 4) + card[-4:]


assert mask("abcde") == "*bcde"
assert mask("12345678") == "****5678"
assert mask("1234") == "1234"
assert mask("12") == "12"
assert mask("") == ""


def plural(word: str, count: int) -> str:
    """The count and the word, with an s unless the count is 1."""
    return f"{count} {word}" if count == 1 else f"{count} {word}s"


assert plural("cat", 1) == "1 cat"
assert plural("cat", 2) == "2 cats"
assert plural("dog", 0) == "0 dogs"
assert plural("tree", 11) == "11 trees"


def squeeze(text: str) -> str:
    """Keeps one character of each run of equal ones."""
    result = ""
    for letter in text:
        if not result.endswith(letter):
            result += letter
    return result


assert squeeze("aabbc") == "abc"
assert squeeze("") == ""
assert squeeze("abab") == "abab"
assert squeeze("zzz") == "z"
assert squeeze("book  keeper") == "bok keper"


def run_lengths(text: str) -> str:
    """Writes each run of equal characters as the character and the run's length."""
    result, start = "", 0
    for end in range(1, len(text) + 1):
        if end == len(text) or text[end] != text[start]:
            result += text[start] + str(end - start)
            start = end
    return result


assert run_lengths("abba") == "a1b2a1"
assert run_lengths("") == ""
assert run_lengths("aab") == "a2b1"
assert run_lengths("x") == "x1"
assert run_lengths("zzzz") == "z4"


def to_camel_case(name: str) -> str:
    """Turns snake_case into camelCase."""
    words = name.split("_")
    return words[0] + "".join(word.capitalize() for word in words[1:])


assert to_camel_case("my_var") == "myVar"
assert to_camel_case("plain") == "plain"
assert to_camel_case("a_b_c") == "aBC"
assert to_camel_case("") == ""
assert to_camel_case("get_user_id") == "getUserId"


def to_snake_case(name: str) -> str:
    """Turns camelCase or PascalCase into snake_case."""
    result = ""
    for place, letter in enumerate(name):
        if letter.isupper() and place > 0:
            result += "_"
        result += letter.lower()
    return result


assert to_snake_case("MyVar") == "my_var"
assert to_snake_case("aBC") == "a_b_c"
assert to_snake_case("myVar") == "my_var"
assert to_snake_case("plain") == "plain"
assert to_snake_case("") == ""


def file_extension(name: str) -> str:
    """What follows the last dot, in lower case. It is empty if there is no dot after the first character."""
    dot = name.rfind(".")
    return name[dot + 1 :].lower() if dot > 0 else ""


assert file_extension("a.TXT") == "txt"
assert file_extension(".profile") == ""
assert file_extension("notes") == ""
assert file_extension("data.tar.gz") == "gz"
assert file_extension("end.") == ""


def count_mismatches(a: str, b: str) -> int:
    """At how many places two strings differ. Each extra character of the longer one counts."""
    return sum(x != y for x, y in zip(a, b, strict=False)) + abs(len(a) - len(b))


assert count_mismatches("ab", "abcd") == 2
assert count_mismatches("cat", "cut") == 1
assert count_mismatches("abc", "abc") == 0
assert count_mismatches("", "xy") == 2
assert count_mismatches("abc", "x") == 3


def common_prefix(a: str, b: str) -> str:
    """The longest start that both strings have."""
    size = 0
    while size < min(len(a), len(b)) and a[size] == b[size]:
        size += 1
    return a[:size]


assert common_prefix("flower", "flow") == "flow"
assert common_prefix("dog", "cat") == ""
assert common_prefix("", "a") == ""
assert common_prefix("same", "same") == "same"
assert common_prefix("abx", "aby") == "ab"


def is_rotation(a: str, b: str) -> bool:
    """Whether moving some characters from the start of a to its end gives b."""
    return len(a) == len(b) and b in a + a


assert is_rotation("abc", "cab") is True
assert is_rotation("abc", "acb") is False
assert is_rotation("abc", "ab") is False
assert is_rotation("", "") is True
assert is_rotation("aab", "aba") is True


def middle(text: str) -> str:
    """The middle character, or the middle two if the length is even."""
    half = len(text) // 2
    return text[half] if len(text) % 2 else text[half - 1 : half + 1]


assert middle("abcd") == "bc"
assert middle("abc") == "b"
assert middle("x") == "x"
assert middle("") == ""
assert middle("planets") == "n"
assert middle("planet") == "an"


def pad_number(n: int, width: int) -> str:
    """Writes n >= 0 with zeros in front, up to this width."""
    digits = str(n)
    return "0" * (width - len(digits)) + digits


assert pad_number(7, 3) == "007"
assert pad_number(123, 2) == "123"
assert pad_number(0, 1) == "0"
assert pad_number(45, 2) == "45"
assert pad_number(10, 5) == "00010"


def first_unique(text: str) -> int:
    """The index of the first character that occurs only once, or -1."""
    for place, letter in enumerate(text):
        if text.count(letter) == 1:
            return place
    return -1


assert first_unique("aabb") == -1
assert first_unique("swiss") == 1
assert first_unique("") == -1
assert first_unique("abc") == 0
assert first_unique("xxyyz") == 4


def ordinal(n: int) -> str:
    """Writes n >= 0 as 1st, 2nd, 3rd, 4th and so on, with 11th, 12th and 13th."""
    if 11 <= n % 100 <= 13:
        return f"{n}th"
    return str(n) + {1: "st", 2: "nd", 3: "rd"}.get(n % 10, "th")


assert ordinal(103) == "103rd"
assert ordinal(111) == "111th"
assert ordinal(1) == "1st"
assert ordinal(22) == "22nd"
assert ordinal(13) == "13th"
assert ordinal(4) == "4th"


def join_with_and(words: list[str]) -> str:
    """Joins words with commas, and the last two with "and"."""
    if len(words) < 2:
        return "".join(words)
    return ", ".join(words[:-1]) + " and " + words[-1]


assert join_with_and(["a", "b", "c"]) == "a, b and c"
assert join_with_and(["a"]) == "a"
assert join_with_and(["a", "b"]) == "a and b"
assert join_with_and([]) == ""
assert join_with_and(["w", "x", "y", "z"]) == "w, x, y and z"


def count_overlapping(text: str, part: str) -> int:
    """How often a non-empty part occurs in the text, overlaps included."""
    return sum(text[start : start + len(part)] == part for start in range(len(text)))


assert count_overlapping("aaaa", "aa") == 3
assert count_overlapping("banana", "ana") == 2
assert count_overlapping("abc", "x") == 0
assert count_overlapping("", "a") == 0
assert count_overlapping("abab", "ab") == 2


def alternate_case(text: str) -> str:
    """Capitals at even indices, and small letters at odd ones."""
    return "".join(letter.lower() if place % 2 else letter.upper() for place, letter in enumerate(text))


assert alternate_case("hello") == "HeLlO"
assert alternate_case("") == ""
assert alternate_case("AB") == "Ab"
assert alternate_case("a b c") == "A B C"


def is_strong_password(password: str) -> bool:
    """Whether it has at least 8 characters, a digit and a capital."""
    return len(password) >= 8 and any(c.isdigit() for c in password) and any(c.isupper() for c in password)


assert is_strong_password("Abcdef1") is False
assert is_strong_password("Abcdefg1") is True
assert is_strong_password("abcdefg1") is False
assert is_strong_password("Abcdefgh") is False
assert is_strong_password("Longer123") is True


def column_number(letters: str) -> int:
    """The number of a spreadsheet column: A is 1, Z is 26, and AA is 27."""
    number = 0
    for letter in letters:
        number = number * 26 + ord(letter) - 64
    return number


assert column_number("AB") == 28
assert column_number("A") == 1
assert column_number("Z") == 26
assert column_number("ZZ") == 702
assert column_number("BA") == 53


def is_subsequence(small: str, big: str) -> bool:
    """Whether the characters of small occur in big in the same order."""
    found = 0
    for letter in big:
        if found < len(small) and small[found] == letter:
            found += 1
    return found == len(small)


assert is_subsequence("ace", "abcde") is True
assert is_subsequence("", "x") is True
assert is_subsequence("aec", "abcde") is False
assert is_subsequence("ab", "abb") is True
assert is_subsequence("aa", "a") is False


def strip_comment(line: str) -> str:
    """The line up to its first #, without spaces at its end."""
    place = line.find("#")
    return (line if place < 0 else line[:place]).rstrip()


assert strip_comment("# all") == ""
assert strip_comment("x = 1  # one") == "x = 1"
assert strip_comment("plain ") == "plain"
assert strip_comment("a#b#c") == "a"
assert strip_comment("") == ""
