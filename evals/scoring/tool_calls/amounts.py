"""Read amounts in their usual spellings, and tell whether the agent was given one or could work it out."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal

from evals.scoring.text import as_number
from evals.scoring.tool_calls.identifiers import argument_words, names_an_identity

_UNITS = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
_UNITS += "sixteen seventeen eighteen nineteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_IN_WORDS = {word: value for value, word in enumerate(_UNITS.split())}
_IN_WORDS |= {word: 10 * value for value, word in enumerate(_TENS.split(), 2)}
_SCALES = {"hundred": 100, "thousand": 10**3, "grand": 10**3, "k": 10**3, "万": 10**4}
_SCALES |= {"million": 10**6, "m": 10**6, "billion": 10**9, "bn": 10**9}
_SAID = "|".join([*_IN_WORDS, "hundred", "thousand", "million", "billion", "grand"])

_CODES = "usd|eur|gbp|jpy|cny|inr|chf|cad|aud|nzd|sek|nok|dkk|pln|brl|mxn"
_SYMBOLS = "$€£¥₹₩"
_NAMES = "dollars?|bucks|euros?|pounds?|quid|yen|rupees?"
_CURRENCY = rf"[{_SYMBOLS}元円]|(?:{_CODES}|{_NAMES}|cents?)\b"
_UNIT = rf"(?:[{_SYMBOLS}元円]|us\$|{_CODES}|{_NAMES})"
_PRICE = re.compile(rf"{_UNIT}([0-9][0-9,.]*){_UNIT}?|([0-9][0-9,.]*){_UNIT}")
_THOUSANDS = re.compile(r"[+-]?[0-9]{1,3}(?:,[0-9]{3})+(?:\.[0-9]+)?")
_GROUPED = r"[0-9]{1,3}(?:,[0-9]{2}){0,3}(?:[,.'’ \u00a0\u202f][0-9]{3}(?![0-9])){1,5}"
_NUMBER = re.compile(
    rf"(?:(?P<before>[{_SYMBOLS}]|\b(?:{_CODES})) ?|(?<![a-z0-9_])(?<![a-z]-)(?<![0-9][.:]))"
    rf"(?:(?P<digits>{_GROUPED}(?:[.,][0-9]{{1,6}})?"
    r"|[0-9]{1,15}(?:[.,][0-9]{1,17})?|\.[0-9]{1,6})(?![0-9])"
    r"(?: ?(?P<scale>(?:k|m|bn|hundred|thousand|grand|million|billion)\b|万))?"
    rf"|(?P<words>(?:{_SAID})\b(?:(?:(?<=hundred|housand) and)?[ -](?:{_SAID})\b){{0,12}}))"
    rf"(?: ?(?P<after>{_CURRENCY}|%|percent\b)"
    r"(?:(?: and)? (?P<cents>[0-9]{1,2}) cents?\b)?)?",
    re.IGNORECASE,
)
# What may stand beside a number in a value that is only an amount, as in R$ 1.900,00 or 1900 kr.
_BESIDE = re.compile(r"\s*(?:(?:[A-Z]{1,3}\$?|(?i:rs|kr|zł|kč|fr|ft)|[$¢-¥\u20a0-\u20c0])\.?|[.,][-–])?\s*")
# Matches the end of the text before a number that is an id and not an amount, as in "order #".
_LABEL = re.compile(
    r"(?i)(?:#|\b(?:order|ticket|id|number|no\.|invoice|account|zip|code|room)(?: is|:)? #?)$"
)
_MONEY_WORDS = frozenset(
    {"amount", "amt", "price", "cost", "fee", "fare", "balance", "salary", "budget", "subtotal"}
    | {"cent", "dollar", "euro", "usd", "eur", "gbp"}
)
_MONEY_ENDINGS = frozenset(
    {
        "total",
        "sum",
        "refund",
        "payment",
        "charge",
        "credit",
        "discount",
        "tip",
        "tax",
        "deposit",
        "paid",
        "due",
    }
)
_NOT_MONEY_ENDINGS = frozenset({"id", "number", "code", "center", "type", "count", "date", "year"})
MOST_TERMS = 120
MOST_COUNT = 100


def names_an_amount(path: Sequence[str]) -> bool:
    """True for refund_amount, total, amount.value and prices.economy; false for total_bags and price_id."""
    words = argument_words(path[-1]) if path else []
    if not words or words[-1] in _NOT_MONEY_ENDINGS:
        return False
    if words[-1] in _MONEY_ENDINGS or not _MONEY_WORDS.isdisjoint(words):
        return True
    if words[-1] in ("limit", "value") and not (_MONEY_ENDINGS | {"spend", "spending"}).isdisjoint(words):
        return True
    return words == ["value"] and names_an_amount(path[:-1])


def money_in(text: str) -> Iterator[re.Match[str]]:
    return filter(_is_money, _NUMBER.finditer(text))


def numbers_in(text: str) -> Iterator[re.Match[str]]:
    return _NUMBER.finditer(text)


def amount_in(value: object) -> set[Decimal]:
    """The possible readings of a value that is one amount and nothing else. A negative value has none."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return readings(value) if 0 <= value < 10**18 else set()
    if not isinstance(value, str) or len(value) > 100 or not (match := _NUMBER.search(value)):
        return set()
    is_alone = all(map(_BESIDE.fullmatch, (value[: match.start()], value[match.end() :])))
    return readings(match) if is_alone else set()


def exact_number(text: str) -> float | None:
    """The number in a text such as "1,250.50", "$20" or "20eur", which is in lower case and has no spaces.

    Unlike `amount_in`, this gives one reading, keeps the sign and every digit, and reads no words.
    """
    figure = priced[1] or priced[2] if (priced := _PRICE.fullmatch(text)) else text
    return as_number(figure.replace(",", "") if _THOUSANDS.fullmatch(figure) else figure)


def readings(value: re.Match[str] | float) -> set[Decimal]:
    """The numbers that an amount may mean, without its sign. An ambiguous one, such as 1.250, has two."""
    if not isinstance(value, re.Match):
        number = Decimal(str(value))
        return {_rounded(abs(number))} if number.is_finite() and abs(number) < 10**18 else set()
    found = {_from_words(value["words"])} if value["words"] else _from_digits(value["digits"])
    scale = Decimal(_SCALES.get((value["scale"] or "").lower(), 1))
    if (value["after"] or "").lower().startswith("cent"):
        scale /= 100
    return {_rounded(number * scale + Decimal(value["cents"] or 0) / 100) for number in found}


class Amounts:
    def __init__(self) -> None:
        self._numbers: set[Decimal] = set()
        # The amounts of money, in hundredths.
        self._money: set[int] = set()
        self._factors = {Decimal(1), Decimal(2), Decimal("0.5")}
        self._pairs: set[int] | None = None

    def learn(self, values: Iterable[tuple[tuple[str, ...], str | float]]) -> None:
        """Learn the values of one source. Each comes with the keys that lead to it, and without its dates."""
        self._pairs = None
        columns: dict[tuple[str, ...], list[Decimal]] = defaultdict(list)
        counts: Counter[tuple[str, ...]] = Counter()
        for path, leaf in values:
            counts[path] += 1
            if path and names_an_identity(path[-1]):
                continue
            is_money = names_an_amount(path) or names_an_amount(path[:-1])
            if isinstance(leaf, str):
                columns[path] += self._learn_text(leaf, is_money)
                continue
            for number in readings(leaf):
                self._learn(number, is_money)
                columns[path] += [number] * is_money
                if path and "cent" in argument_words(path[-1]):
                    self._learn(number / 100, True)
        # The total of a list, such as a basket, is one term of a sum.
        self._money.update(int(sum(column) * 100) for column in columns.values() if column)
        # Three passengers in a list pay three fares.
        self._factors.update(Decimal(count) for count in counts.values() if count <= MOST_COUNT)

    def _learn_text(self, text: str, is_money: bool) -> list[Decimal]:
        money = []
        for match in numbers_in(text):
            marked = _is_money(match)
            if not marked and _LABEL.search(text[max(0, match.start() - 12) : match.start()]):
                continue
            found = readings(match)
            if not marked and match["digits"]:
                # "2 150" may be two numbers, and "5 m" a length.
                found |= {Decimal(part) for part in match["digits"].split() if part.isdecimal()}
            for number in found:
                if (match["after"] or "").lower() in ("%", "percent"):
                    self._numbers.add(number)
                    self._factors |= {number / 100, 1 + number / 100, 1 - number / 100}
                else:
                    self._learn(number, marked or is_money)
                    money += [number] * (marked or is_money)
        return money

    def _learn(self, number: Decimal, is_money: bool) -> None:
        self._numbers.add(number)
        if is_money or number != int(number):
            self._money.add(int(number * 100))
        if not is_money and number <= MOST_COUNT and len(self._factors) < MOST_COUNT:
            self._factors.add(number)

    def holds(self, numbers: set[Decimal]) -> bool:
        return not numbers.isdisjoint(self._numbers) or 0 in numbers

    def account_for(self, numbers: set[Decimal], argument: str = "") -> bool | None:
        """True if the agent was told the amount, None if it could have worked it out, and else False."""
        in_cents = {number / 100 for number in numbers}
        if self.holds(numbers) or ("cent" in argument_words(argument) and self.holds(in_cents)):
            return True
        # Payment services count in cents, whatever they call the argument.
        if self.holds(in_cents | {number * 100 for number in numbers}):
            return None
        wanted = in_cents if "cent" in argument_words(argument) else numbers
        return None if any(self._could_give(number * 100) for number in wanted) else False

    def _could_give(self, hundredths: Decimal) -> bool:
        """Whether it is a sum or difference of up to four known amounts, times a known count or share."""
        # With no currency on any, each number may be an amount.
        terms = self._money or {int(number * 100) for number in self._numbers}
        if hundredths > sum(terms) * (max(self._factors) + 2):
            return False
        if len(terms) > MOST_TERMS:
            return True
        if self._pairs is None:
            signed = terms | {-term for term in terms}
            self._pairs = signed | {0} | {a + b for a in signed for b in signed if a != b}
        pairs = self._pairs
        for factor in self._factors - {Decimal(0)}:
            # A share is rounded to the cent.
            wanted = {
                round((hundredths + slack) / factor) for slack in (0, Decimal("0.49"), Decimal("-0.49"))
            }
            for total in {each for each in wanted if abs(each * factor - hundredths) < 1}:
                if total in pairs or (factor == int(factor) and any(total - pair in pairs for pair in pairs)):
                    return True
            if any(hundredths - term * factor in pairs for term in terms):
                return True
        return False


def _is_money(match: re.Match[str]) -> bool:
    return bool(match["before"]) or (match["after"] or "%").lower() not in ("%", "percent")


def _rounded(number: Decimal) -> Decimal:
    """Remove the noise of floating point, as in 0.30000000000000004."""
    return round(number, 8) if number < 10**15 else number


def _from_digits(digits: str) -> set[Decimal]:
    digits = re.sub(r"[^0-9.,]", "", digits)
    *groups, last = re.split(r"[.,]", digits)
    if not groups:
        return {Decimal(last)}
    whole, fraction = Decimal("".join(groups) + last), Decimal(f"0{''.join(groups)}.{last}")
    if len(last) != 3 or ("." in digits and "," in digits) or not groups[0].strip("0"):
        return {fraction}
    return {whole, fraction} if len(groups) == 1 and "." in digits else {whole}


def _from_words(said: str) -> Decimal:
    total = part = 0
    for word in re.split(r"[ -]", said.casefold()):
        if word == "hundred":
            part = (part or 1) * 100
        elif word in _SCALES:
            total, part = total + (part or 1) * _SCALES[word], 0
        else:
            part += _IN_WORDS.get(word, 0)
    return Decimal(total + part)
